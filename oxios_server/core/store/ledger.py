"""The ledger vtable: the durable rows behind agents, jobs, approvals, aliases and inboxes.

Every method is one transaction. A row changes only by compare-and-swap, which is what lets several
kernels agree on who fires a job or answers a request.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Row:
    kind: str
    id: str
    # The links that reach it. The first is the minted link whose tree it counts against.
    links: tuple[str, ...]
    body: bytes
    # A second way to find it, such as a message's recipient.
    key: str = ""
    open: bool = True
    rank: float = 0
    expires: float | None = None
    # The kernel that is working on it, if one has to be.
    kernel: str = ""
    # The stored token that it acts with. The name is its column's.
    deed: str = ""
    # The ledger sets the rest. A row has lapsed once it has expired or one of its links is revoked.
    position: int = 0
    revision: int = 0
    lapsed: bool = False


@dataclass(frozen=True)
class Bounds:
    """For one kind in one tree: how many rows may be live, and how many others are kept."""

    live: int
    kept: int
    live_per_key: int | None = None
    kept_per_key: int | None = None


@dataclass(frozen=True)
class Where:
    # Rows that have this among their links.
    under: str | None = None
    tree: str | None = None
    key: str | None = None
    open: bool | None = None
    lapsed: bool | None = None
    # Rows at a lower position.
    before: int | None = None
    # Lowest rank first, then oldest first. Otherwise newest first.
    ranked: bool = False


class Full(Exception):
    def __init__(self, *, per_key: bool) -> None:
        self.per_key = per_key


class Ledger(Protocol):
    def put(self, row: Row, bounds: Bounds) -> None:
        """Adds a row in place of any with its id, and forgets the oldest dead. Raises Full."""

    def get(self, kind: str, id: str) -> Row | None: ...

    def find(self, kind: str, where: Where, limit: int) -> list[Row]: ...

    def swap(self, row: Row, record: str = "") -> bool:
        """Stores body, open and rank, with an audit record. False if the row changed meanwhile."""

    def delete(self, kind: str, id: str) -> None: ...
