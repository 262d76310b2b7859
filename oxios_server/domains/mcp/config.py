"""The servers that the operator has configured: `mcp.json` in the home, format version 1."""

from __future__ import annotations

import ipaddress
import json
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from oxios._shared.scopes import one_of
from oxios._shared.terms import restriction
from oxios.errors import Conflict, InvalidRequest, NotFound
from oxios_policies.grant import Grant, narrow
from oxios_server.core import validation
from oxios_server.core.home import Home, write_private
from oxios_server.core.reread import LastGood

VERSION = 1
# In a header, where a stored secret goes.
SECRET = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
# With no two underscores together, since those join it to a tool's name for models.
NAME = re.compile(r"(?=.{1,32}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
_TERMS = ("read", "write", "hide", "protect", "net", "secrets", "memory", "processes", "scratch")
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Server(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    timeout_seconds: Seconds = 120
    start_seconds: Seconds = 30
    idle_seconds: Seconds = 300


class Local(Server):
    command: Annotated[str, Field(min_length=1)]
    args: list[str] = []
    env: dict[str, str] = {}
    # Its own installation, as real paths, and their other spellings.
    toolchains: list[str] = []
    aliases: dict[str, str] = {}
    # Terms that take from the caller's grant.
    narrow: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for path in (*self.toolchains, *self.aliases, *self.aliases.values()):
            if not path.startswith("/") or os.path.normpath(path) != path:
                raise ValueError(f"{path!r} is not an absolute path in normal form")
        for term in self.narrow:
            one_of(term, _TERMS, "key in narrow:")
        try:
            narrow(Grant(workspace="/"), restriction(self.narrow, 0))
        except InvalidRequest as error:
            raise ValueError(f"narrow: {error}") from None
        return self


class Remote(Server):
    url: str
    headers: dict[str, str] = {}

    @property
    def on_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @model_validator(mode="after")
    def _check(self) -> Self:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("url must start with https:// or http://, and name a host")
        if "@" in parts.netloc or SECRET.search(self.url):
            raise ValueError("a credential goes in a header, not in the url")
        for name, value in self.headers.items():
            if not re.fullmatch("[A-Za-z0-9_-]+", name) or not re.fullmatch("[ -~]*", value):
                raise ValueError("a header is NAME: VALUE, in ASCII and on one line")
            if name.lower() == "authorization" and not SECRET.search(value):
                raise ValueError(
                    "store the credential with `oxios secret set NAME`, and write ${NAME} for it"
                )
            if SECRET.search(value) and parts.scheme == "http" and not self.on_loopback:
                raise ValueError("a secret may go only over https, or to this machine")
        return self


def parse(name: str, entry: object) -> Local | Remote:
    """Raises InvalidRequest. No value is repeated, since it may be a misplaced credential."""
    if not NAME.fullmatch(name):
        raise InvalidRequest(
            f"{name!r} cannot name a server: use up to 32 letters and digits, with single - or _"
        )
    if not isinstance(entry, dict) or ("command" in entry) == ("url" in entry):
        raise InvalidRequest(f"{name}: a server has either a command or a url")
    kind = Remote if "url" in entry else Local
    try:
        for key in entry:
            one_of(key, kind.model_fields, "key")
        return kind.model_validate(entry)
    except ValidationError as error:
        cause = validation.located(error.errors()[0])
    except ValueError as error:
        cause = str(error)
    raise InvalidRequest(f"{name}: {cause}")


_last_good = LastGood[dict[str, object]]()


class Configuration:
    """Read at each use, so a change needs no restart."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.path / "mcp.json"

    def serving(self) -> dict[str, object]:
        """The entries, or the last good ones while the file has a mistake."""
        return _last_good.read(self._path, self.entries)

    def entries(self) -> dict[str, object]:
        """By name and unchecked, so that one bad entry spoils no other."""
        try:
            data = json.loads(self._path.read_bytes(), object_pairs_hook=_without_repeats)
        except FileNotFoundError:
            return {}
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{self._path} is not valid JSON: {error}") from None
        if not isinstance(data, dict) or data.get("version") != VERSION:
            raise InvalidRequest(f'{self._path}: this oxios reads only "version": {VERSION}')
        if data.keys() != {"version", "servers"} or not isinstance(data["servers"], dict):
            raise InvalidRequest(f'{self._path} must hold just "version" and a "servers" object')
        return data["servers"]

    def add(self, name: str, entry: Mapping[str, Any], *, replace: bool = False) -> None:
        checked = parse(name, dict(entry)).model_dump(exclude_defaults=True)
        with self._home.locked():
            entries = self.entries()
            if name in entries and not replace:
                raise Conflict(
                    f"there is already a server named {name}", remedy="add --replace to change it"
                )
            self._write({**entries, name: checked})

    def remove(self, name: str) -> None:
        with self._home.locked():
            entries = self.entries()
            if name not in entries:
                raise NotFound(f"no MCP server named {name} is configured")
            del entries[name]
            self._write(entries)

    def _write(self, entries: Mapping[str, object]) -> None:
        text = json.dumps({"version": VERSION, "servers": entries}, indent=2)
        write_private(self._path, f"{text}\n".encode())


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} appears twice")
        found[key] = value
    return found
