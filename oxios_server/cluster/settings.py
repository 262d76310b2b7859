"""The `[database]` table of the configuration file. No message here repeats the URL."""

from __future__ import annotations

import os
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field

from oxios._shared import units
from oxios_server.settings import schema

_SHORTEST_LEASE, _LONGEST_LEASE = 2, 300
# Where libpq looks for a secret: the URL's parameter, else the variable, else the default.
_CREDENTIAL_FILES = (
    ("passfile", "PGPASSFILE", "~/.pgpass"),
    ("sslkey", "PGSSLKEY", "~/.postgresql/postgresql.key"),
    ("", "PGSERVICEFILE", "~/.pg_service.conf"),
)


def _url(text: str) -> str:
    if not text.startswith(("postgresql://", "postgres://")) or not text.isprintable():
        raise ValueError("it must look like postgresql://USER@HOST/NAME")
    return text


def _lease(value: Any) -> float:
    if not _SHORTEST_LEASE <= (seconds := units.duration(value)) <= _LONGEST_LEASE:
        raise ValueError(f"it must be from {_SHORTEST_LEASE}s to {_LONGEST_LEASE}s")
    return seconds


def _address(text: str) -> str:
    """With variables, one file can serve every node."""
    address = os.path.expandvars(text)
    if "$" in address:
        raise ValueError(f"{text!r} names a variable that is not set")
    host, _, port = address.rpartition(":")
    tcp = host and port.isascii() and port.isdigit() and 0 < int(port) < 1 << 16
    plain = address.isprintable() and " " not in address and len(address) <= 300
    if not (plain and (tcp or address.startswith("unix:/"))):
        raise ValueError(f"{address!r} is not an address, such as node1.example.com:7443")
    return address


class DatabaseSettings(schema.Table):
    url: Annotated[str, AfterValidator(_url)] = Field(repr=False)
    # Read at each connection, so that a new password needs no restart.
    password_file: schema.Path = ""
    # For how many seconds a node that has lost the database goes on with its running work.
    lease: Annotated[float, BeforeValidator(_lease)] = 10
    # Where callers reach this node itself, past any load balancer.
    advertise: Annotated[str, AfterValidator(_address)] = ""

    def credential_files(self) -> list[str]:
        """Whoever reads one may be able to write to the database, and so undo a revocation."""
        pairs = (each.partition("=") for each in self.url.rpartition("?")[2].split("&"))
        given = {unquote(name): unquote(value) for name, _, value in pairs}
        files = [self.password_file] if self.password_file else []
        for parameter, variable, default in _CREDENTIAL_FILES:
            if named := given.get(parameter) or os.environ.get(variable):
                files.append(os.path.abspath(named))
            elif os.path.lexists(usual := os.path.expanduser(default)):
                files.append(usual)
        return files
