"""What the supervisor needs of a waiting call: its process, and the ways to give it a file."""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from oxios_sandbox.inside import spawn
from oxios_sandbox.inside.notification import Notification
from oxios_sandbox.inside.supervisor.view import View

_ADD_FD, _SET_FLAGS = 0x40182103, 0x40082104
_SYNC_WAKE_UP = 1
_AT_NUMBER, _AND_SEND = 1, 2
# How soon a child that waits for a guest finds that the guest has gone.
_CHECK_SECONDS = 0.02

# By system call. Each takes a Call and its arguments, and returns None if it does nothing.
Handlers = dict[str, Callable[..., int | None]]


def wake_at_once(listener: int) -> None:
    """From Linux 6.6, guest and init can take turns on one CPU, which is much quicker."""
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


class Call(Notification):
    _access = os.O_RDWR

    def __init__(
        self, listener: int, request: bytes, view: View, abi: int, numbers: dict[str, int]
    ) -> None:
        """`abi` is Landlock's, and `numbers` are this machine's system calls."""
        super().__init__(listener, request)
        self.view, self.abi, self.numbers = view, abi, numbers

    def write(self, address: int, data: bytes) -> None:
        """After a `read`, and only while the caller is known to be waiting or stopped."""
        os.pwrite(self._memory, data, address)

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
