"""What a job is doing with its pseudo-terminal, as far as that shows from outside.

A client leaves the user's own terminal alone until the job has a use for it. A guest can make any
of these answers wrong, and gains by that only the keys that it could have read anyway.
"""

from __future__ import annotations

import fcntl
import os
import re
import select
import signal
import struct
import termios
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from oxios_sandbox import linux
from oxios_sandbox.inside.spawn import input_modes
from oxios_sandbox.wire import readable

_TIOCGSID, _TIOCSIG, _TIOCGPTPEER = 0x5429, 0x40045436, 0x5441
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_NEW_LINES = termios.OPOST | termios.ONLCR
# The calls that wait for descriptors. A poll that was interrupted goes on as restart_syscall.
_WAITS = {
    "x86_64": {"poll": (7, 219, 271), "select": (23, 270), "epoll": (232, 281, 441)},
    "aarch64": {"poll": (73, 128), "select": (72,), "epoll": (22, 441)},
}
# These bound the work of one look.
_MAX_TASKS = _MAX_FDS = 1024
_SETTLE_SECONDS = 0.001
# Fields of /proc/PID/stat, counted from the one after the name, and one of its flags.
_PARENT, _FLAGS, _EXITING = 1, 6, 0x4


class Terminal:
    """Takes over `master`. `modes` is what the job began with, from `input_modes`."""

    def __init__(self, master: int, modes: list[int]) -> None:
        self.master = master
        self._modes = modes
        self._peer = fcntl.ioctl(
            master, _TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK | os.O_CLOEXEC
        )
        self._foreground = 0
        self._has_jobs = False

    def raw(self) -> tuple[bool, bool]:
        """Whether the job wants each key as it is typed, and its line ends left as they are."""
        modes = termios.tcgetattr(self.master)
        keys = self._runs_jobs() or input_modes(modes) != self._modes
        return keys, modes[1] & _NEW_LINES != _NEW_LINES

    def _runs_jobs(self) -> bool:
        """Whether the command has ever given the terminal to a job of its own, as a shell does."""
        if not self._has_jobs and (group := os.tcgetpgrp(self.master)) != self._foreground:
            self._foreground = group
            if group and (session := self._session()):
                self._has_jobs = group != session and _status(f"/proc/{group}", _PARENT) != session
        return self._has_jobs

    def _session(self) -> int:
        """The pid of its leader, or 0 once that has gone."""
        with suppress(OSError):
            return int(struct.unpack("i", fcntl.ioctl(self.master, _TIOCGSID, bytes(4)))[0])
        return 0

    def interrupt(self, number: int) -> bool:
        """Sends a key's signal to the command's own foreground job. False if that is not apt."""
        if number not in _FROM_KEYS or not self._runs_jobs():
            return False
        fcntl.ioctl(self.master, _TIOCSIG, number)
        return True

    def has_reader(self) -> bool:
        # A waiting reader holds a lock. Reading nothing takes no input, and fails on that lock.
        try:
            os.read(self._peer, 0)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def wants_line(self) -> bool:
        """Whether the job has read all that it was given, and is waiting for more."""
        if readable(self._peer, 0):
            return False
        if self.has_reader():
            # It may be just leaving with the last line.
            time.sleep(_SETTLE_SECONDS)
            return self.has_reader()
        if not (session := self._session()):
            return False
        try:
            tasks = list(islice(_tasks_beneath(session), _MAX_TASKS))
            return len(tasks) == _MAX_TASKS or any(map(_awaits_terminal, tasks))
        except OSError:
            # In doubt, a line that is lost to the shell is better than a job that never gets it.
            return True

    def close(self) -> None:
        os.close(self._peer)
        os.close(self.master)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_MAX_FDS * 128)


def _status(task: str, field: int) -> int:
    """-1 if it has gone."""
    try:
        return int(_read(f"{task}/stat").rpartition(b")")[2].split()[field])
    except (OSError, IndexError):
        return -1


def _tasks_beneath(leader: int) -> Iterator[str]:
    pending = [leader]
    while pending:
        pid = pending.pop()
        with suppress(FileNotFoundError, ProcessLookupError):
            for name in os.listdir(f"/proc/{pid}/task"):
                task = f"/proc/{pid}/task/{name}"
                pending += map(int, _read(f"{task}/children").split())
                if pid != leader:
                    yield task


def _awaits_terminal(task: str) -> bool:
    try:
        names = (os.readlink(f"{task}/fd/{fd}") for fd in islice(_awaited(task), _MAX_FDS))
        return any(name.startswith(("/dev/pts/", "/dev/tty")) for name in names)
    except PermissionError:
        # One that is ending is closed to us too.
        return not _status(task, _FLAGS) & _EXITING
    except (OSError, OverflowError, struct.error):
        return False


def _awaited(task: str) -> Iterator[int]:
    """The descriptors that a thread is waiting to read, in poll, select or epoll."""
    words = _read(f"{task}/syscall").split()
    if len(words) < 7:
        return
    number, first, second = (int(word, 0) for word in words[:3])
    waits = _WAITS[linux.MACHINE]
    if number in waits["poll"]:
        entries = _memory(task, first, 8 * min(second, _MAX_FDS))
        for fd, events, _ in struct.iter_unpack("ihh", entries):
            if fd >= 0 and events & (select.POLLIN | select.POLLRDNORM):
                yield fd
    elif number in waits["select"] and second:
        count = min(first, _MAX_FDS)
        bits = int.from_bytes(_memory(task, second, (count + 7) // 8), "little")
        yield from (fd for fd in range(count) if bits >> fd & 1)
    elif number in waits["epoll"]:
        for fd, mask in re.findall(rb"tfd: *(\d+) events: *(\w+)", _read(f"{task}/fdinfo/{first}")):
            if int(mask, 16) & select.POLLIN:
                yield int(fd)


def _memory(task: str, address: int, size: int) -> bytes:
    with open(f"{task}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
