"""One kind of row in the ledger, as proto messages. Knowing an id is not a permission."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

from google.protobuf.message import Message

from oxios.errors import BudgetExceeded, NotFound, Unavailable
from oxios_server.core import pages
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.pages import Paged
from oxios_server.core.store.ledger import Bounds, Full, Row, Where
from oxios_server.core.work import Stop, Work

M = TypeVar("M", bound=Message)
T = TypeVar("T")
# Nothing announces that a token has expired or a kernel has died.
_RECHECK_SECONDS = 1


@dataclass(frozen=True)
class Item(Generic[M]):
    row: Row
    value: M


@dataclass(frozen=True)
class Attendance:
    """The open rows that this kernel answers for."""

    # The ids of those that one of its threads is yet to close.
    attended: set[str] = field(default_factory=set)
    # Reads that close a row whose end may not have been written. The clock retries them.
    unsettled: deque[Callable[[], object]] = field(default_factory=deque)

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls()


def until(core: Core, work: Work, seconds: float, look: Callable[[], T | None]) -> T | None:
    """What `look` finds, or None once the time is up. Raises if the work is stopped."""
    end, changes = time.monotonic() + seconds, core.peers.changes
    work.on_stop(changes.notify)
    while True:
        seen = changes.count
        work.check()
        if (found := look()) is not None or (left := end - time.monotonic()) <= 0:
            # What it found may come of a revocation that this work has not been told of yet.
            if core.store.revoked_among(work.caller.ids):
                work.stop(Stop.REVOKED)
                work.check()
            return found
        changes.wait(seen, min(left, _RECHECK_SECONDS))


class Table(Generic[M]):
    """A subclass names the kind, and says what becomes of a row that nobody will finish."""

    kind: str
    message: type[M]
    bounds: Bounds
    # Why there is no room, in the tree and under one key.
    full: str
    full_key = ""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._ledger = core.ledger
        self._own = core.part(Attendance)

    def abandoned(self, row: Row) -> bool:
        """A kernel that lives writes the end of its own rows, unless that write has failed."""
        core = self._core
        if row.kernel == core.peers.id:
            return row.id not in self._own.attended
        return not core.peers.alive(row.kernel) if row.kernel else row.lapsed

    @contextmanager
    def attending(self, id: str) -> Iterator[str]:
        """Yields the `kernel` for a row that is abandoned if it is still open afterwards."""
        self._own.attended.add(id)
        try:
            yield self._core.peers.id
        finally:
            self._own.attended.discard(id)
            # Other nodes take the row for live as long as this one is, so only it can close it.
            if self._core.store.distant:
                try:
                    self.get(id)
                except Unavailable:
                    self._own.unsettled.append(lambda: self.get(id))
                    self._core.peers.changes.notify()

    def wind_up(self, item: Item[M]) -> None:
        """Makes the value of an abandoned row say so."""

    def new_id(self) -> str:
        return f"{self.kind}-{os.urandom(6).hex()}"

    def put(self, id: str, links: tuple[str, ...], value: M, **more: Any) -> None:
        """`more` is the other fields of Row. Raises BudgetExceeded."""
        row = Row(self.kind, id, links, value.SerializeToString(), **more)
        try:
            try:
                self._ledger.put(row, self.bounds)
            except Full:
                self.sweep(links[0])
                self._ledger.put(row, self.bounds)
        except Full as full:
            raise BudgetExceeded(self.full_key if full.per_key else self.full) from None
        self._core.peers.announce()

    def sweep(self, tree: str | None = None) -> None:
        """Closes the abandoned rows, as reading them does."""
        self.find(Where(tree=tree, open=True), 10_000)

    def get(self, id: str) -> Item[M] | None:
        row = self._ledger.get(self.kind, id)
        return self._item(row) if row else None

    def reach(self, caller: Caller, id: str) -> Item[M]:
        row = self._ledger.get(self.kind, id)
        # The same answer either way, so that an id cannot be probed for.
        if row is None or not caller.reaches(row.links):
            raise NotFound(f"this token has no {self.kind} {id!r}")
        return self._item(row)

    def find(self, where: Where, limit: int) -> list[Item[M]]:
        items = map(self._item, self._ledger.find(self.kind, where, limit))
        return [item for item in items if where.open in (None, item.row.open)]

    def page(self, caller: Caller, request: Paged, **tests: Any) -> tuple[list[Item[M]], str]:
        """Of the rows that the caller reaches."""
        size, before = pages.size(request.page_size), pages.number(request.page_token)
        where = Where(under=None if caller.grant.owner else caller.id, before=before, **tests)
        fetch = partial(self._ledger.find, self.kind, where)
        rows, token = pages.page(fetch, size, lambda row: row.position, lambda row: len(row.body))
        return [i for i in map(self._item, rows) if where.open in (None, i.row.open)], token

    def swap(self, item: Item[M], record: str = "", **changes: Any) -> bool:
        """Stores the item's value as it now is. False if another writer came first."""
        row = replace(item.row, body=item.value.SerializeToString(), **changes)
        if (swapped := self._ledger.swap(row, record)) and not row.open:
            self._core.peers.announce()
        return swapped

    def update(self, id: str, change: Callable[[M], object], **changes: Any) -> M | None:
        """Changes an open row, whoever else is writing. Returns the value that it then has."""
        while (item := self.get(id)) and item.row.open:
            change(item.value)
            if self.swap(item, **changes):
                break
        return item.value if item else None

    def delete(self, id: str) -> None:
        self._ledger.delete(self.kind, id)

    def wait(self, work: Work, item: Item[M], seconds: float) -> M:
        """The value once the row is closed, or as it is when the time is up."""
        latest = [item]

        def closed() -> bool | None:
            if (found := self.get(item.row.id)) is None:
                raise NotFound(f"the {self.kind} {item.row.id} is gone")
            latest[0] = found
            return None if found.row.open else True

        until(self._core, work, seconds, closed if item.row.open else lambda: True)
        return latest[0].value

    def _item(self, row: Row) -> Item[M]:
        item = Item(row, self.message.FromString(row.body))
        if not (row.open and self.abandoned(row)):
            return item
        self.wind_up(item)
        self.swap(item, open=False)
        return self.get(row.id) or Item(replace(row, open=False), item.value)
