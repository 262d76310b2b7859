"""A system call that seccomp has stopped for init to answer."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable
from contextlib import suppress

_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_CONTINUE = 1
_PATH_MAX = 4096


class Declined(Exception):
    """Nothing is done for the call: that is not needed or allowed, or its aim is unknown."""


def failure(code: int) -> OSError:
    return OSError(code, "")


def attend(listener: int, answer: Callable[[bytes], None]) -> Callable[[], bool]:
    """A function that has one call answered, and is False once no guest uses this filter."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)

    def step() -> bool:
        for _, events in waiting.poll(0):
            if not events & select.POLLIN:
                return False
            # The caller may have been killed or interrupted meanwhile.
            with suppress(FileNotFoundError):
                answer(fcntl.ioctl(listener, _RECEIVE, bytes(_REQUEST.size)))
        return True

    return step


class Notification:
    # Set by a handler where Landlock, or the filter, makes the call safe whatever it names.
    may_continue = False
    _answered = False
    _memory = -1
    _access = os.O_RDONLY

    def __init__(self, listener: int, request: bytes) -> None:
        self._listener = listener
        fields = _REQUEST.unpack(request)
        self._id: int = fields[0]
        self.thread: int = fields[1]
        self.number: int = fields[3]
        self.arguments: tuple[int, ...] = fields[6:]
        self._held: list[int] = []

    def hold(self, fd: int) -> int:
        """Closes `fd` when the call has been dealt with."""
        self._held.append(fd)
        return fd

    def close(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def read(self, address: int, size: int) -> bytes:
        """Short if the guest's memory ends sooner."""
        if self._memory < 0:
            try:
                self._memory = self.hold(os.open(f"/proc/{self.thread}/mem", self._access))
            except OSError:
                raise Declined from None
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            raise failure(errno.EFAULT) from None

    def text(self, address: int) -> str:
        text, ended, _ = self.read(address, _PATH_MAX).partition(b"\0")
        if not ended:
            raise failure(errno.ENAMETOOLONG if len(text) == _PATH_MAX else errno.EFAULT)
        return text.decode("utf-8", "surrogateescape")

    def check(self) -> None:
        """Raises unless the caller still waits, and so still is what its number names."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def finish(self, result: int | None) -> None:
        """A negative result is an error. None leaves the call to Linux, if it may continue."""
        if self._answered:
            return
        self._answered = True
        if result is None and self.may_continue:
            response = (0, 0, _CONTINUE)
        else:
            result = -errno.EACCES if result is None else result
            response = (max(result, 0), min(result, 0), 0)
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, *response))
