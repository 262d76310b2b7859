"""Pseudo-terminals. /dev/pts holds the user's too, so a guest gets only those made here."""

from __future__ import annotations

import errno
import fcntl
import os
import struct

from oxios_sandbox.inside.notification import failure
from oxios_sandbox.inside.supervisor.call import Call
from oxios_sandbox.inside.supervisor.places import by_descriptor

_GET_NUMBER = 0x80045430
_PASSED_ON = os.O_ACCMODE | os.O_NONBLOCK | os.O_APPEND | os.O_DIRECTORY
# The host has only so many.
_MOST = 64


class Terminals:
    def __init__(self) -> None:
        # By path. A handle stays with its own terminal, even once another has taken the number.
        self._handles: dict[str, int] = {}

    def adopt(self, terminal: int) -> None:
        """For one that init made, and gives to a command."""
        self._add(os.ttyname(terminal))

    def open(self, call: Call, path: str, flags: int) -> int | None:
        """None unless `path` is one of the sandbox's terminals, or the way to a new one."""
        if not path.startswith("/dev/"):
            return None
        flags = flags & _PASSED_ON | os.O_NOCTTY
        if path in ("/dev/ptmx", "/dev/pts/ptmx"):
            return self._make(call, flags)
        if path == "/dev/tty" and not call.may_continue:
            path = self._controlling(call)
        if path not in self._handles:
            return None
        return call.hold(os.open(by_descriptor(self._handles[path]), flags))

    def _make(self, call: Call, flags: int) -> int:
        for path in [path for path, fd in self._handles.items() if not os.fstat(fd).st_nlink]:
            os.close(self._handles.pop(path))
        if len(self._handles) >= _MOST:
            raise failure(errno.ENOSPC)
        master = call.hold(os.open("/dev/ptmx", flags))
        (number,) = struct.unpack("I", fcntl.ioctl(master, _GET_NUMBER, bytes(4)))
        self._add(f"/dev/pts/{number}")
        return master

    def _add(self, path: str) -> None:
        if path in self._handles:
            os.close(self._handles.pop(path))
        self._handles[path] = os.open(path, os.O_PATH)

    def _controlling(self, call: Call) -> str:
        with open(f"/proc/{call.thread}/stat", "rb") as file:
            device = int(file.read().rpartition(b")")[2].split()[4])
        for path, fd in self._handles.items():
            if os.fstat(fd).st_rdev == device:
                return path
        raise failure(errno.ENXIO)
