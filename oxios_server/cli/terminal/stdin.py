"""Standard input, taken from its source only as the command reads it.

So what a command leaves is still there for the next one, as in `while read x; do ...; done`.
"""

from __future__ import annotations

import os
import select
import socket
import stat
import sys

_CHUNK = 1 << 16
# How far input may run ahead of the command. It must fit in what a kernel holds for a job.
_WINDOW = 1 << 20


class Input:
    """A source that can only be read, such as a device."""

    def __init__(self) -> None:
        self._sent = self._read = 0
        self.ended = False

    @property
    def has_room(self) -> bool:
        return not self.ended and self._sent - self._read < _WINDOW

    def next(self) -> bytes | None:
        """For when the source is readable. Empty at its end, and None if it has nothing yet."""
        try:
            data = self._get()
        except BlockingIOError:
            return None
        except OSError:
            data = b""
        self._sent += len(data)
        self.ended = not data
        return data

    def settle(self, read: int) -> None:
        """`read` is how much the command has read in all."""
        self._read = read

    def _get(self) -> bytes:
        return os.read(0, _CHUNK)


class _File(Input):
    def __init__(self) -> None:
        super().__init__()
        self._start = os.lseek(0, 0, os.SEEK_CUR)

    def _get(self) -> bytes:
        return os.pread(0, _CHUNK, self._start + self._sent)

    def settle(self, read: int) -> None:
        if read > self._read:
            os.lseek(0, self._start + read, os.SEEK_SET)
        super().settle(read)


class _Stream(Input):
    """Only the front of a pipe or a socket can be copied without taking it, so one piece at a time
    is under way. That is slow, so a command that has read a whole window is sent the rest ahead."""

    def __init__(self) -> None:
        super().__init__()
        self._copied = 0

    @property
    def has_room(self) -> bool:
        return super().has_room and not self._copied

    def _get(self) -> bytes:
        if self._read >= _WINDOW:
            return super()._get()
        data = self._copy()
        self._copied = len(data)
        return data

    def _copy(self) -> bytes:
        raise NotImplementedError

    def settle(self, read: int) -> None:
        taken = min(read - self._read, self._copied)
        self._copied -= taken
        # Another reader may have had it first.
        while taken > 0 and select.select([0], [], [], 0)[0] and (data := os.read(0, taken)):
            taken -= len(data)
        super().settle(read)


class _Pipe(_Stream):
    def _copy(self) -> bytes:
        from oxios_sandbox.linux import checked, libc

        copy, into = os.pipe()
        try:
            size = checked(libc.tee(0, into, _CHUNK, os.SPLICE_F_NONBLOCK))
            return os.read(copy, size)
        finally:
            os.close(copy)
            os.close(into)


class _Socket(_Stream):
    def _copy(self) -> bytes:
        with socket.socket(fileno=os.dup(0)) as source:
            return source.recv(_CHUNK, socket.MSG_PEEK | socket.MSG_DONTWAIT)


def is_null() -> bool:
    return os.path.samestat(os.fstat(0), os.stat(os.devnull))


def source() -> Input:
    found = os.fstat(0)
    # The files of /proc have no size, and are made up as they are read.
    if stat.S_ISREG(found.st_mode) and found.st_size:
        return _File()
    if stat.S_ISSOCK(found.st_mode):
        return _Socket()
    return _Pipe() if stat.S_ISFIFO(found.st_mode) and sys.platform == "linux" else Input()
