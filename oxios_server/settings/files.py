"""Finds and reads a group of settings: a table of the configuration file, or a file of its own."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from oxios.errors import Conflict, InvalidRequest
from oxios_policies.policy import read_limited, read_toml
from oxios_server.core.home import Home, write_private

VERSION = 1


class Document(NamedTuple):
    """Settings whose meaning has not been checked yet."""

    path: Path
    data: dict[str, Any]
    # The keys that lead to them in that file.
    route: tuple[str, ...] = ()


def read_file(path: Path, *, needs_version: bool = True) -> Document:
    """TOML, or JSON by its name. Raises InvalidRequest with the file and the cause."""
    is_json = path.suffix == ".json"
    data = _read_json(path) if is_json else read_toml(path)
    # First, since a later version's keys would only be reported as unknown.
    if needs_version and "version" not in data:
        line = f'{{"version": {VERSION},' if is_json else f"version = {VERSION}"
        raise InvalidRequest(f"{path}: version: start the file with: {line}")
    if (version := data.pop("version", VERSION)) != VERSION or version is True:
        cause = f"this oxios reads version {VERSION}, not {version!r}"
        raise InvalidRequest(f"{path}: version: {cause}")
    return Document(path, data)


@dataclass(frozen=True)
class Group:
    """Its table in the configuration file is named as its own file is, less the suffix."""

    file: str
    needs_version: bool = True

    def read(self, home: Home) -> Document | None:
        own, table = self._own_file(home), self._table(home)
        if own and table:
            raise InvalidRequest(
                f"{table.path}: {table.route[0]}: these settings are in {own.path} too",
                remedy="keep them in one place",
            )
        return own or table

    def _own_file(self, home: Home) -> Document | None:
        path = home.path / self.file
        return read_file(path, needs_version=self.needs_version) if path.exists() else None

    def _table(self, home: Home) -> Document | None:
        name = self.file.partition(".")[0]
        if not (home.config_file and name in (whole := read_file(home.config_file)).data):
            return None
        return _inside(whole, name)


@dataclass(frozen=True)
class Entries(Group):
    """Named entries, which commands add to the group's own JSON file, under `key`.

    The configuration file's table holds more of them, directly.
    """

    key: str = ""

    def all(self, home: Home) -> dict[str, Any]:
        """Unchecked, so that one bad entry spoils no other."""
        own, table = self._written(home), self._table(home)
        if table and (both := own.keys() & table.data.keys()):
            raise InvalidRequest(
                f"{table.path}: {table.route[0]}.{min(both)}: it is in {self.file} too",
                remedy="keep it in one place",
            )
        return own | (table.data if table else {})

    def write(self, home: Home, entries: Mapping[str, Any]) -> None:
        """Takes what `all` gave, changed. The configuration file is the owner's own to edit."""
        table = self._table(home)
        fixed = table.data if table else {}
        for name in (name for name in fixed if entries.get(name) != fixed[name]):
            raise Conflict(f"{name} is set in {home.config_file}", remedy="change it there")
        own = {name: entry for name, entry in entries.items() if name not in fixed}
        text = json.dumps({"version": VERSION, self.key: own}, indent=2)
        write_private(home.path / self.file, f"{text}\n".encode())

    def _written(self, home: Home) -> dict[str, Any]:
        if not (own := self._own_file(home)):
            return {}
        if own.data.keys() != {self.key}:
            raise InvalidRequest(f'{own.path}: it must hold just "version" and "{self.key}"')
        return _inside(own, self.key).data


def _inside(document: Document, key: str) -> Document:
    if not isinstance(data := document.data[key], dict):
        raise InvalidRequest(f"{document.path}: {key}: it must be a table")
    return Document(document.path, data, (key,))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(read_limited(path), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{path}: it is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise InvalidRequest(f"{path}: it must hold an object")
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} appears twice")
        found[key] = value
    return found
