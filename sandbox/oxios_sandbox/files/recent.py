"""What one page has learned about a file or folder, kept so that the next need not start over."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")
_KEPT_SECONDS = 60
# A change this soon after another may leave the times as they were.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def version_of(fd: int) -> Hashable | None:
    """Differs after any later change. None if the last one is too recent to be sure of that."""
    now, status = time.time_ns(), os.fstat(fd)
    if now - status.st_ctime_ns < (_TICK_NS if status.st_ctime_ns % 10**7 else _COARSE_TICK_NS):
        return None
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Recent(Generic[T]):
    """Keeps the latest values, up to a total size. The very latest is kept whatever its size."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._lock = threading.Lock()
        self._kept: dict[Hashable, tuple[T, int, float]] = {}

    def get(self, key: Hashable) -> T | None:
        found = self._kept.get(key)
        return found[0] if found and time.monotonic() < found[2] else None

    def put(self, key: Hashable, value: T, size: int) -> None:
        now = time.monotonic()
        with self._lock:
            self._kept.pop(key, None)
            total = size + sum(each for _, each, _ in self._kept.values())
            for old, (_, each, end) in list(self._kept.items()):
                if total > self._room or end < now:
                    del self._kept[old]
                    total -= each
            self._kept[key] = (value, size, now + _KEPT_SECONDS)
