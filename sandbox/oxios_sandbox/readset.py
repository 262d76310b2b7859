"""The reads of the host that a plan depends on.

Planning reads the host's files only through here, so a plan is a function of its spec and these
results. If every read gives the same result again, planning again would give the same plan, and
reading is several times quicker.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
# Mode, inode and device, or the number of the error.
Status = tuple[int, int, int] | int
# Enough for several hundred masks. More are not worth the memory.
_MAX_RESULTS = 2048


def _status(path: str) -> Status:
    try:
        return os.lstat(path)[:3]
    except OSError as error:
        return error.errno or errno.EIO


class ReadSet:
    def __init__(self) -> None:
        self._results: dict[tuple[Callable[[str], Any], str], Any] = {}
        self._room = _MAX_RESULTS

    @property
    def complete(self) -> bool:
        """False if there was too much to keep."""
        return self._room >= 0

    def invalidate(self) -> None:
        """For a plan that changed the host, and so cannot stand for the next."""
        self._room = -1

    def is_valid(self) -> bool:
        return self.complete and all(reader(p) == old for (reader, p), old in self._results.items())

    def read(self, reader: Callable[[str], T], path: str) -> T:
        """`reader` may raise only what should end the planning."""
        if (reader, path) in self._results:
            known: T = self._results[reader, path]
            return known
        result = reader(path)
        self._room -= 1 + (len(result) // 16 if isinstance(result, list | tuple) else 0)
        if self.complete:
            self._results[reader, path] = result
        return result

    def status(self, path: str) -> Status:
        """Of what is at `path`, be it a link. A link above it is ELOOP."""
        end = 0
        while (end := path.find("/", end + 1)) > 0:
            above = self.read(_status, path[:end])
            if isinstance(above, int):
                return above
            if not stat.S_ISDIR(above[0]):
                return errno.ELOOP if stat.S_ISLNK(above[0]) else errno.ENOTDIR
        return self.read(_status, path)

    def error(self, path: str) -> int:
        """What opening exactly `path` would fail with, or 0."""
        status = self.status(path)
        return status if isinstance(status, int) else errno.ELOOP * stat.S_ISLNK(status[0])

    def is_link(self, path: str) -> bool:
        status = self.status(path)
        return not isinstance(status, int) and stat.S_ISLNK(status[0])
