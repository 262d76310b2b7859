"""Recent searches and pages. Each entry is for exactly one token: not its parent, nor its child."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Self

from oxios_server.core.caller import Caller
from oxios_server.core.context import Core

SECONDS = 900
# What an entry costs beyond its data, so that empty ones are bounded too.
_OVERHEAD_BYTES = 16 << 10


class Cache:
    """Narrowing is free, so `per_tree` bounds a minted token together with all made from it."""

    def __init__(
        self,
        per_tree: int = 16 << 20,
        in_all: int = 128 << 20,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._per_tree = per_tree
        self._in_all = in_all
        self._clock = clock
        self._lock = threading.Lock()
        # Oldest first, each with when it expires.
        self._entries: dict[tuple[tuple[str, ...], Hashable], tuple[bytes, float]] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls()

    def get(self, caller: Caller, key: Hashable) -> bytes | None:
        data, expires = self._entries.get((caller.ids, key), (None, 0))
        return data if expires > self._clock() else None

    def put(self, caller: Caller, key: Hashable, data: bytes) -> None:
        now = self._clock()
        with self._lock:
            self._entries.pop((caller.ids, key), None)
            self._entries[caller.ids, key] = data, now + SECONDS
            tree = total = 0
            for (ids, name), (kept, expires) in reversed(list(self._entries.items())):
                size = len(kept) + _OVERHEAD_BYTES
                kin = ids[0] == caller.ids[0]
                tree += size if kin else 0
                full = total + size > self._in_all or (kin and tree > self._per_tree)
                if full or expires <= now:
                    del self._entries[ids, name]
                else:
                    total += size
