"""The pipes between the kernel and one command."""

from __future__ import annotations

import os


class Pipes:
    """Our ends, which but for `status` do not block. `theirs` are in the order that init takes."""

    def __init__(self) -> None:
        self.theirs: list[int] = []
        self._ours: list[int] = []
        try:
            for ours in (0, 1, 0, 0):
                pair = os.pipe()
                self._ours.append(pair[ours])
                self.theirs.append(pair[1 - ours])
        except OSError:
            self.close()
            raise
        self.status, self.stdin, self.stdout, self.stderr = self._ours
        for fd in self._ours[1:]:
            os.set_blocking(fd, False)

    def close(self) -> None:
        """For pipes that no command got."""
        for fd in (*self._ours, *self.theirs):
            os.close(fd)
