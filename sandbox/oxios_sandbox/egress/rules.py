"""What egress is told, and what it reports."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# That the proxy asks the kernel about at once, for one sandbox.
MOST_LOOKUPS = 16


@dataclass(frozen=True)
class Secret:
    """`applies` takes a normal host and a port. Several secrets may share a name."""

    name: str
    value: str = field(repr=False)
    applies: Callable[[str, int], bool] = field(repr=False)
    # Where it applied before the grant was narrowed, if that is wider.
    minted: Callable[[str, int], bool] | None = field(default=None, repr=False)
    # Taken out of replies, and never sent.
    withheld: bool = False


class Carried(NamedTuple):
    """A secret that applies to one connection, as the proxy is told of it."""

    name: str
    value: str
    withheld: bool
    in_clear: bool


class Permit(NamedTuple):
    """Requests that one host may be sent. No methods and no path stand for any."""

    methods: Sequence[str] = ()
    path: str = ""


class Check(NamedTuple):
    """Each request must fit one of the permits. `host` is whose they are: a name or its address."""

    host: str
    permits: Sequence[Permit]


@dataclass(frozen=True)
class Requests:
    """For a grant that has rules on methods or paths."""

    # For a host and port.
    permits: Callable[[str, int], Sequence[Permit]]
    # The narrowest rule for a method, HOST:PORT and path.
    rule_for: Callable[[str, str, str], str]


@dataclass(frozen=True)
class Rules:
    """`allows` says whether a host may be dialled, and `requests` what it may then be sent.

    `hosts`, the granted patterns as HOST[:PORT], only places the listeners.
    """

    hosts: tuple[str, ...]
    allows: Callable[[str, int], bool]
    secrets: tuple[Secret, ...] = ()
    requests: Requests | None = None
    # For a port, a connection that takes the place of the host's loopback. Raises Failure.
    localhost: Callable[[int], socket.socket] | None = None
    # Waits to hear whether a host and port that are not granted may be dialled all the same. For
    # an address, the third argument is the name that led to it.
    ask: Callable[[str, int, str], bool] | None = None
    # The same key gives a secret the same placeholder.
    placeholder_key: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    @property
    def ends_tls(self) -> bool:
        return bool(self.hosts and (self.secrets or self.requests))

    def spells_out(self, name: str) -> bool:
        """Whether one of `hosts` other than * has this name."""
        hosts = (host.partition(":")[0] for host in self.hosts)
        return any(name == h or (h.startswith("*.") and name.endswith(h[1:])) for h in hosts)

    @property
    def ports(self) -> set[int]:
        """Those that `hosts` name."""
        return {int(port[1]) for host in self.hosts if (port := re.search(r":(\d+)$", host))}


@dataclass(frozen=True)
class Caps:
    """What one sandbox may cost the kernel and the proxy."""

    connections: int = 256
    header_bytes: int = 64 << 10
    # For a request's head or a TLS handshake. An idle HTTP connection is closed after it too.
    header_seconds: float = 60
    # For each address tried.
    connect_seconds: float = 10
    # In a result. Also in the audit log, for each period, of which `repeats` may be alike.
    refusals: int = 100
    repeats: int = 10
    refusal_seconds: float = 600
    # That get a stand-in address.
    names: int = 8192


@dataclass(frozen=True)
class Refusal:
    """`flag` is what to add to the grant, or empty if no flag would help."""

    host: str
    port: int
    reason: str
    flag: str = ""
    # Of a request that a rule refused. The path has no query.
    method: str = ""
    path: str = ""

    def __str__(self) -> str:
        return f"{self.reason}; to allow it, add {self.flag}" if self.flag else self.reason


@dataclass(frozen=True)
class Event:
    """One audit entry. "overflow" counts the refusals of a period that were not recorded."""

    kind: Literal["connect", "refuse", "overflow"]
    host: str = ""
    port: int = 0
    # The addresses that will be tried, in order.
    addresses: tuple[str, ...] = ()
    # The names of the secrets that this connection may carry.
    secrets: tuple[str, ...] = ()
    reason: str = ""
    count: int = 1
    # Of a request that a rule refused. The path has no query.
    method: str = ""
    path: str = ""
    # The entry of `net` that would have allowed it.
    rule: str = ""
    # The upstream proxy that the connection goes through, in place of `addresses`.
    proxy: str = ""


class Failure(Exception):
    """Ends a request with this HTTP status. The guest reads the message: never quote upstream."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
