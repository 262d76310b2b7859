"""What egress is told, and what it reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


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


@dataclass(frozen=True)
class Rules:
    """`allows` makes every decision. `hosts`, the granted patterns, only places the listeners."""

    hosts: tuple[str, ...]
    allows: Callable[[str, int], bool]
    secrets: tuple[Secret, ...] = ()


@dataclass(frozen=True)
class Caps:
    """What one sandbox may cost the kernel and the proxy."""

    connections: int = 256
    header_bytes: int = 64 << 10
    # For a request's head or a TLS handshake. An idle HTTP connection is closed after it too.
    header_seconds: float = 60
    # For each address tried.
    connect_seconds: float = 10
    refusals: int = 100


@dataclass(frozen=True)
class Refusal:
    """`flag` is what to add to the grant, or empty if no flag would help."""

    host: str
    port: int
    reason: str
    flag: str = ""

    def __str__(self) -> str:
        return f"{self.reason}; to allow it, add {self.flag}" if self.flag else self.reason


@dataclass(frozen=True)
class Event:
    """One audit entry. "overflow" comes at most once, last, and counts unrecorded refusals."""

    kind: Literal["connect", "refuse", "overflow"]
    host: str = ""
    port: int = 0
    # The addresses that will be tried, in order.
    addresses: tuple[str, ...] = ()
    # The names of the secrets that this connection may carry.
    secrets: tuple[str, ...] = ()
    reason: str = ""
    count: int = 1


class Failure(Exception):
    """Ends a request with this HTTP status. The guest reads the message: never quote upstream."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
