"""Things in this kernel's memory that belong to a token. Knowing an id is not a permission."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Generic, Self, TypeVar

from oxios.errors import NotFound
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.directory import Directory

T = TypeVar("T")


class Owned(Generic[T]):
    """A subclass gives the `noun`, with which each id starts."""

    noun: str

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._items: dict[str, tuple[Caller, T]] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        owned = cls()
        core.peers.holders[cls.noun] = owned.holds
        return owned

    def holds(self, caller: Caller, id: str) -> bool:
        found = self._items.get(id)
        return found is not None and caller.reaches(found[0].ids)

    def add(self, call: Call, item: T) -> str:
        id = f"{self.noun}-{os.urandom(6).hex()}"
        with self._lock:
            self._items[id] = (call.caller, item)
        call.account.about["id"] = id
        return id

    def get(self, call: Call, id: str) -> T:
        found = self._items.get(id)
        # The same answer either way, so that an id cannot be probed for.
        if found is None or not call.caller.reaches(found[0].ids):
            call.get(Directory).redirect(self.noun, id)
            raise NotFound(f"this token has no {self.noun} {id!r}")
        return found[1]

    def reached_by(self, caller: Caller) -> list[tuple[str, Caller, T]]:
        with self._lock:
            items = list(self._items.items())
        return [(id, owner, item) for id, (owner, item) in items if caller.reaches(owner.ids)]

    def trim(self, owner: Caller | None, keep: int, spent: Callable[[T], bool]) -> None:
        """Forgets all but the newest `keep` spent items, of one minted token's tree or of all."""
        with self._lock:
            ids = [
                id
                for id, (holder, item) in self._items.items()
                if spent(item) and (owner is None or holder.ids[0] == owner.ids[0])
            ]
            for id in ids[:-keep]:
                del self._items[id]
