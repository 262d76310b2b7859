"""Things in this kernel's memory that belong to a token. Knowing an id is not a permission."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from oxios.errors import NotFound
from oxios_server.authority.caller import Caller

T = TypeVar("T")


class Owned(Generic[T]):
    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._lock = threading.Lock()
        self._items: dict[str, tuple[Caller, T]] = {}
        self._about: dict[str, Any] = {}
        self._redirect: Callable[[str, str], None] = lambda noun, id: None

    def for_call(self, about: dict[str, Any], redirect: Callable[[str, str], None]) -> Owned[T]:
        """The same things. What is added names the call's work; what is missing is sought."""
        view: Owned[T] = object.__new__(Owned)
        vars(view).update(vars(self), _about=about, _redirect=redirect)
        return view

    def holds(self, caller: Caller, id: str) -> bool:
        found = self._items.get(id)
        return found is not None and caller.reaches(found[0].ids)

    def add(self, owner: Caller, item: T) -> str:
        id = f"{self._noun}-{os.urandom(6).hex()}"
        with self._lock:
            self._items[id] = (owner, item)
        self._about["id"] = id
        return id

    def get(self, caller: Caller, id: str) -> T:
        found = self._items.get(id)
        # The same answer either way, so that an id cannot be probed for.
        if found is None or not caller.reaches(found[0].ids):
            self._redirect(self._noun, id)
            raise NotFound(f"this token has no {self._noun} {id!r}")
        return found[1]

    def reached_by(self, caller: Caller) -> list[tuple[str, Caller, T]]:
        with self._lock:
            items = list(self._items.items())
        return [(id, owner, item) for id, (owner, item) in items if caller.reaches(owner.ids)]

    def remove(self, id: str) -> None:
        with self._lock:
            self._items.pop(id, None)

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
