"""One system call in which a guest waits: its arguments, its process, and the ways to answer."""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from oxios_sandbox.inside import spawn
from oxios_sandbox.inside.supervisor.view import View

_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_SEND, _IS_VALID, _ADD_FD, _SET_FLAGS = 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_AT_NUMBER, _AND_SEND = 1, 2
_PATH_MAX = 4096
# How soon a child that waits for a guest finds that the guest has gone.
_CHECK_SECONDS = 0.02

# By system call. Each takes a Call and its arguments, and returns None if it does nothing.
Handlers = dict[str, Callable[..., int | None]]


class Declined(Exception):
    """Nothing is done for the call: that is not needed or allowed, or its aim is unknown."""


def failure(code: int) -> OSError:
    return OSError(code, "")


def wake_at_once(listener: int) -> None:
    """From Linux 6.6, guest and init can take turns on one CPU, which is much quicker."""
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


class Call:
    # Set by a handler where Landlock, or the filter, makes the call safe whatever it names.
    may_continue = False
    _answered = False
    _memory = -1

    def __init__(
        self, listener: int, request: bytes, view: View, abi: int, numbers: dict[str, int]
    ) -> None:
        """`abi` is Landlock's, and `numbers` are this machine's system calls."""
        self._listener, self.view, self.abi, self.numbers = listener, view, abi, numbers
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
                self._memory = self.hold(os.open(f"/proc/{self.thread}/mem", os.O_RDWR))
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

    def write(self, address: int, data: bytes) -> None:
        """After a `read`, and only while the caller is known to be waiting or stopped."""
        os.pwrite(self._memory, data, address)

    def check(self) -> None:
        """Raises unless the caller still waits, and so still is what its number names."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def fact(self, name: str, file: str = "status") -> str:
        """A line of one of the caller's files in /proc."""
        with open(f"/proc/{self.thread}/{file}", "rb", buffering=0) as lines:
            text = lines.read(1 << 12)
        return text.partition(f"\n{name}:".encode())[2].partition(b"\n")[0].strip().decode()

    @property
    def process(self) -> int:
        return int(self.fact("Tgid"))

    @contextmanager
    def umask(self) -> Iterator[None]:
        before = os.umask(int(self.fact("Umask"), 8))
        try:
            yield
        finally:
            os.umask(before)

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

    def give(self, fd: int, flags: int) -> int:
        """Makes a copy of `fd` the call's result. Linux 5.13 cannot do that in one step."""
        at_once = self.abi >= 2
        number = self._add(fd, _AND_SEND if at_once else 0, 0, flags)
        self._answered = at_once
        return number

    def replace(self, number: int, fd: int, flags: int) -> None:
        """Puts a copy of `fd` in the place of one of the caller's descriptors."""
        self._add(fd, _AT_NUMBER, number, flags)

    def _add(self, fd: int, how: int, number: int, flags: int) -> int:
        request = struct.pack("QIIII", self._id, how, fd, number, flags & os.O_CLOEXEC)
        added: int = fcntl.ioctl(self._listener, _ADD_FD, bytearray(request))
        return added

    def finish_in_child(self, wait: Callable[[], int], then: Callable[[int], int]) -> int:
        """For what waits on another guest, whose calls init must go on answering.

        `wait` gives a descriptor, and `then` makes the call's result from it.
        """
        if os.fork():
            self._answered = True
            return 0
        try:
            spawn.close_except([self._listener, *self._held])
            signal.signal(signal.SIGALRM, lambda *_: self.check())
            signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
            fd = wait()
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.finish(then(fd))
        except OSError as error:
            self.finish(-(error.errno or errno.EPERM))
        finally:
            os._exit(0)
