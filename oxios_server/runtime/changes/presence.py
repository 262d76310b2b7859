"""Lets the kernels of one home learn that they are recording the same folder.

Each recording holds a read lock on the folder's file, and writes a new mark there as it ends.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import struct
from contextlib import suppress
from pathlib import Path

_LOCK = struct.Struct("hhqqi4x")
_MARK_BYTES = 8


class Presence:
    """It notices nobody if the file cannot be made, as on a full disk."""

    def __init__(self, home: Path, top: str) -> None:
        self._fd, self._mark = -1, b""
        with suppress(OSError):
            (folder := home / "cache/recording/v1").mkdir(0o700, parents=True, exist_ok=True)
            name = hashlib.sha256(os.fsencode(top)).hexdigest()
            self._fd = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600)
            self._ask(fcntl.F_OFD_SETLK, fcntl.F_RDLCK)
            self._mark = os.pread(self._fd, _MARK_BYTES, 0)

    def others(self) -> bool:
        """Whether there has been another recording since the last call."""
        with suppress(OSError):
            # In this order, since one that ends writes its mark and then lets go.
            held = self._ask(fcntl.F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK
            before, self._mark = self._mark, os.pread(self._fd, _MARK_BYTES, 0)
            return held or before != self._mark
        return False

    def close(self) -> None:
        if self._fd >= 0:
            with suppress(OSError):
                os.pwrite(self._fd, os.urandom(_MARK_BYTES), 0)
            os.close(self._fd)

    def _ask(self, command: int, kind: int) -> int:
        answer = fcntl.fcntl(self._fd, command, _LOCK.pack(kind, os.SEEK_SET, 0, 0, 0))
        return int(_LOCK.unpack(answer)[0])
