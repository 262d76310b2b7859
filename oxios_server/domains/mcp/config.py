"""The servers that the operator has configured, format version 1."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from oxios._shared.scopes import one_of
from oxios._shared.terms import restriction
from oxios.errors import Conflict, InvalidRequest, NotFound
from oxios_policies.grant import check_link
from oxios_server.core.home import Home
from oxios_server.settings import schema
from oxios_server.settings.files import Entries
from oxios_server.settings.reread import LastGood

_SERVERS = Entries("mcp.json", key="servers")
# In a header, where a stored secret goes.
SECRET = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
# With no two underscores together, since those join it to a tool's name for models.
NAME = re.compile(r"(?=.{1,32}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
_TERMS = ("read", "write", "hide", "protect", "net", "secrets", "memory", "processes", "scratch")


class Server(schema.Table):
    timeout_seconds: schema.Seconds = 120
    start_seconds: schema.Seconds = 30
    idle_seconds: schema.Seconds = 300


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
            check_link(restriction(self.narrow, 0))
        except InvalidRequest as error:
            raise ValueError(f"narrow: {error}") from None
        return self


class Remote(Server):
    url: str
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if SECRET.search(self.url):
            raise ValueError("a credential goes in a header, not in the url")
        try:
            schema.http_url(self.url, with_secret=any(map(SECRET.search, self.headers.values())))
        except ValueError as error:
            raise ValueError(f"url: {error}") from None
        for name, value in self.headers.items():
            if not re.fullmatch("[A-Za-z0-9_-]+", name) or not re.fullmatch("[ -~]*", value):
                raise ValueError("a header is NAME: VALUE, in ASCII and on one line")
            if name.lower() == "authorization" and not SECRET.search(value):
                raise ValueError(
                    "store the credential with `oxios secret set NAME`, and write ${NAME} for it"
                )
        return self


def parse(name: str, entry: object) -> Local | Remote:
    """Raises InvalidRequest. No value is repeated, since it may be a misplaced credential."""
    if not NAME.fullmatch(name):
        raise InvalidRequest(
            f"{name!r} cannot name a server: use up to 32 letters and digits, with single - or _"
        )
    if not isinstance(entry, dict) or ("command" in entry) == ("url" in entry):
        raise InvalidRequest(f"{name}: a server has either a command or a url")
    return schema.check(Remote, entry, name) if "url" in entry else schema.check(Local, entry, name)


def check(home: Home) -> None:
    for name, entry in _SERVERS.all(home).items():
        parse(name, entry)


_last_good = LastGood[dict[str, object]]()


class Configuration:
    """Read at each use, so a change needs no restart."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def serving(self) -> dict[str, object]:
        """The entries, or the last good ones while the file has a mistake."""
        return _last_good.read(self._home.path, self.entries)

    def entries(self) -> dict[str, object]:
        return _SERVERS.all(self._home)

    def add(self, name: str, entry: Mapping[str, Any], *, replace: bool = False) -> None:
        checked = parse(name, dict(entry)).model_dump(exclude_defaults=True)
        with self._home.locked():
            entries = self.entries()
            if name in entries and not replace:
                raise Conflict(
                    f"there is already a server named {name}", remedy="add --replace to change it"
                )
            _SERVERS.write(self._home, {**entries, name: checked})

    def remove(self, name: str) -> None:
        with self._home.locked():
            entries = self.entries()
            if name not in entries:
                raise NotFound(f"no MCP server named {name} is configured")
            del entries[name]
            _SERVERS.write(self._home, entries)
