"""How full a file system is, and how much it has grown. Looking costs one system call."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

from oxios_sandbox.trees import ENTRY_BYTES

# What the floor adds to `min_disk`, so that a writer is stopped before new runs are refused.
_MARGIN_BYTES, _FLOOR_INODES = 256 << 20, 16_384


class Gauge:
    def __init__(self, folder: str) -> None:
        self.device = os.stat(folder).st_dev
        # Each only rises, in the units that a tree is measured in.
        self.grown = self.freed = 0
        self._folder = folder
        self._lock = threading.Lock()
        self._last = os.statvfs(folder)

    def look(self) -> None:
        with self._lock, suppress(FileNotFoundError):
            last, now = self._last, os.statvfs(self._folder)
            blocks = (last.f_bfree - now.f_bfree) * now.f_frsize
            for change in (blocks, (_inodes(now) - _inodes(last)) * ENTRY_BYTES):
                self.grown += max(change, 0)
                self.freed += max(-change, 0)
            self._last = now

    def depth(self, min_disk: int, more: int = 0) -> float:
        """How far under the floor it is, or would be with `more` bytes, as a share of the margin.

        Above the floor this is negative.
        """
        disk = self._last
        if not (min_disk and disk.f_blocks):
            return -1
        margin = min(_MARGIN_BYTES, disk.f_blocks * disk.f_frsize // 4)
        blocks = (min_disk + margin + more - disk.f_bavail * disk.f_frsize) / margin
        # A file system that makes inodes as it needs them reports none at all.
        inodes = min(_FLOOR_INODES, disk.f_files // 4)
        return max(blocks, 1 - disk.f_favail / inodes) if inodes else blocks


def _inodes(disk: os.statvfs_result) -> int:
    return disk.f_files - disk.f_ffree
