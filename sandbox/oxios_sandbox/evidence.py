"""What a plan was worked out from.

Planning asks the host's files only through here, so a plan is a function of its spec and these
answers. If every question gets the same answer again, planning again would give the same plan, and
asking is several times quicker.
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
# A walk through a large folder is not worth the memory.
_MAX_ANSWERS = 512


def _status(path: str) -> Status:
    try:
        return os.lstat(path)[:3]
    except OSError as error:
        return error.errno or errno.EIO


class Evidence:
    def __init__(self) -> None:
        self._answers: dict[tuple[Callable[[str], Any], str], Any] = {}
        self._room = _MAX_ANSWERS

    @property
    def whole(self) -> bool:
        """False if there was too much to keep."""
        return self._room >= 0

    def spoil(self) -> None:
        """For a plan that changed the host, and so cannot stand for the next."""
        self._room = -1

    def holds(self) -> bool:
        for (question, path), answer in self._answers.items():
            if question(path) != answer:
                return False
        return self.whole

    def ask(self, question: Callable[[str], T], path: str) -> T:
        """`question` must not raise."""
        if (question, path) in self._answers:
            known: T = self._answers[question, path]
            return known
        answer = question(path)
        self._room -= 1 + (len(answer) // 16 if isinstance(answer, list) else 0)
        if self.whole:
            self._answers[question, path] = answer
        return answer

    def status(self, path: str) -> Status:
        """Of what is at `path`, be it a link. A link above it is ELOOP."""
        end = 0
        while (end := path.find("/", end + 1)) > 0:
            above = self.ask(_status, path[:end])
            if isinstance(above, int):
                return above
            if not stat.S_ISDIR(above[0]):
                return errno.ELOOP if stat.S_ISLNK(above[0]) else errno.ENOTDIR
        return self.ask(_status, path)

    def error(self, path: str) -> int:
        """What opening exactly `path` would fail with, or 0."""
        status = self.status(path)
        return status if isinstance(status, int) else errno.ELOOP * stat.S_ISLNK(status[0])

    def is_link(self, path: str) -> bool:
        status = self.status(path)
        return not isinstance(status, int) and stat.S_ISLNK(status[0])
