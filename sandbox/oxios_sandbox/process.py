"""One command in a sandbox, as the kernel sees it, and how it ended."""

from __future__ import annotations

import enum
import fcntl
import json
import os
import select
import signal
import socket
import struct
import termios
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from oxios_sandbox import wire
from oxios_sandbox.spec import Command
from oxios_sandbox.wire import Message, readable

STDOUT, STDERR = 1, 2
_CHUNK = 1 << 18


class Outcome(enum.Enum):
    """Each has the exit code that stands for it, where the guest gave none."""

    EXITED = ("exited", 0)
    SIGNALLED = ("signalled", 128)
    NOT_STARTED = ("not started", 126)
    TIMED_OUT = ("timed out", 124)
    OUT_OF_MEMORY = ("out of memory", 137)
    OUT_OF_CPU = ("out of CPU time", 152)
    OUT_OF_FUEL = ("out of fuel", 152)
    OVER_LIMIT = ("over a limit", 137)
    OUT_OF_DISK = ("out of disk", 153)
    TRAPPED = ("trapped", 134)
    REVOKED = ("revoked", 125)
    EXPIRED = ("expired", 125)
    CANCELLED = ("cancelled", 125)
    FAILED = ("failed", 125)

    @property
    def exit_code(self) -> int:
        return self.value[1]


@dataclass(frozen=True)
class Isolation:
    tier: str
    engine: str
    landlock_abi: int
    memory: str
    processes: str
    disk: str = "watch"
    # For a guest with root: "range" if other users are real, or else "single".
    users: str = ""


@dataclass(frozen=True)
class Exit:
    outcome: Outcome
    exit_code: int
    message: str = ""
    signal: int = 0
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    # What was undone after it, in words.
    undone: tuple[str, ...] = ()
    # What it did that cannot be prevented, and that the user should know.
    warnings: tuple[str, ...] = ()


# Why the kernel ended a command or a sandbox.
Cause = tuple[Outcome, str]


class Owner(Protocol):
    """What a process needs of its sandbox."""

    def send(self, message: Message, fds: Sequence[int] = ()) -> None: ...

    def stop(self, process: Process, outcome: Outcome, message: str) -> None: ...

    def conclude(self, process: Process, report: Message | None, fds: list[int]) -> Exit: ...


class Process:
    """One thread reads `output` to its end. Any thread may write, signal or kill."""

    def __init__(
        self, owner: Owner, id: int, command: Command, request: Message, extra: Sequence[int]
    ):
        self.id = id
        self.command = command
        self.started = time.monotonic()
        self.cpu_before = 0.0
        # Why the kernel killed it, if it did.
        self.cause: Cause | None = None
        # Lets an engine reword how the process ended.
        self.interpret: Callable[[Exit], Exit] = lambda exit: exit
        self._owner = owner
        self._exit: Exit | None = None
        self._report: Message | None = None
        self._writing = threading.Lock()
        self._stdin = -1
        self._outputs: dict[int, int] = {}
        request["id"] = id
        self._connect(request, extra)

    def _connect(self, request: Message, extra: Sequence[int]) -> None:
        if self.command.terminal:
            self._take_terminal(request, extra)
        else:
            self._connect_pipes(request, extra)

    def _connect_pipes(self, request: Message, extra: Sequence[int]) -> None:
        ours: list[int] = []
        theirs: list[int] = []
        try:
            # Status, input, output and error, in the order that init takes them.
            for our_end in (0, 1, 0, 0):
                pair = os.pipe()
                ours.append(pair[our_end])
                theirs.append(pair[1 - our_end])
            for fd in ours[1:]:
                os.set_blocking(fd, False)
            self._owner.send(request, [*theirs, *extra])
        except BaseException:
            wire.close_all(ours)
            raise
        finally:
            wire.close_all(theirs)
        self._status, self._stdin, stdout, stderr = ours
        self._outputs = {stdout: STDOUT, stderr: STDERR}

    def _take_terminal(self, request: Message, extra: Sequence[int]) -> None:
        """The terminal is the sandbox's own, and comes back over a socket."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._owner.send(request, [theirs.fileno(), *extra])
            _, fds = wire.receive_reply(ours)
            self._status = ours.detach()
        if fds:
            os.set_blocking(fds[0], False)
            self._outputs, self._stdin = {fds[0]: STDOUT}, os.dup(fds[0])

    def write(self, data: bytes, stopped: Callable[[], bool] = lambda: False) -> bool:
        """Blocks until the command has taken the data. False if it can take no more."""
        rest = memoryview(data)
        while rest and self._exit is None and not stopped():
            with self._writing:
                if self._stdin < 0:
                    break
                try:
                    rest = rest[os.write(self._stdin, rest) :]
                except BlockingIOError:
                    waiting = select.poll()
                    waiting.register(self._stdin, select.POLLOUT)
                    waiting.register(self._status, select.POLLIN)
                    if any(fd != self._stdin for fd, _ in waiting.poll(50)):
                        break
                except OSError:
                    break
        return not rest

    def overdue(self, now: float) -> bool:
        if self.command.timeout is None or now <= self.started + self.command.timeout:
            return False
        # One that has ended in time may still be waiting for a slow reader.
        return self._report is None and not readable(self._status, 0)

    def close_stdin(self) -> None:
        if self.command.terminal:
            self.write(b"\x04")
        else:
            self._drop_stdin()

    def _drop_stdin(self) -> None:
        with self._writing:
            if self._stdin >= 0:
                os.close(self._stdin)
            self._stdin = -1

    def resize(self, rows: int, columns: int) -> None:
        with self._writing, suppress(OSError):
            fcntl.ioctl(self._stdin, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def signal(self, number: int) -> None:
        self._owner.send({"signal": int(number), "id": self.id})

    def kill(self, outcome: Outcome, message: str) -> None:
        """Does not wait. The first cause given is the one reported."""
        self._owner.stop(self, outcome, message)

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Yields (stream, data) until the command has ended. It does not wait for the pipes to
        close, since something that the command left behind may hold them."""
        if self._exit:
            return
        waiting = select.poll()
        for fd in (*self._outputs, self._status):
            waiting.register(fd, select.POLLIN)
        running = True
        while running:
            for fd, _ in waiting.poll():
                if fd not in self._outputs:
                    self._report, running = self._read_report(), False
                elif data := self._read(fd):
                    yield self._outputs[fd], data
                elif data is not None:
                    waiting.unregister(fd)
                    del self._outputs[fd]
                    os.close(fd)
        last = self._drained()
        self._finish()
        yield from last

    def _drained(self) -> list[tuple[int, bytes]]:
        return [
            (stream, data)
            for fd, stream in self._outputs.items()
            if (data := self._read(fd, drain=True))
        ]

    def wait(self) -> Exit:
        """Drops whatever output has not been read."""
        for _ in self.output():
            pass
        assert self._exit is not None
        return self._exit

    def _read_report(self) -> Message | None:
        """One line, which init writes at once."""
        line = b""
        while line[-1:] != b"\n":
            if not (part := os.read(self._status, 1 << 12)):
                return None
            line += part
        report: Message = json.loads(line)
        return report

    def _read(self, fd: int, *, drain: bool = False) -> bytes | None:
        """None if there is nothing yet, and empty at the end."""
        data = b""
        try:
            # Bounded, because a process left behind could write for ever. No pipe holds more.
            while (part := os.read(fd, _CHUNK)) and len(data := data + part) < 1 << 20 and drain:
                pass
        except BlockingIOError:
            return data or None
        except OSError:
            pass  # A terminal's way of saying that its other end has closed.
        return data

    def _finish(self) -> None:
        try:
            self._exit = self.interpret(self._owner.conclude(self, self._report, [*self._outputs]))
        finally:
            self._exit = self._exit or Exit(Outcome.FAILED, Outcome.FAILED.exit_code)
            self._drop_stdin()
            wire.close_all([self._status, *self._outputs])


def describe(report: Message | None, cause: Cause | None) -> tuple[Outcome, int, str, int]:
    """The outcome, exit code, message and signal, from init's report and what the kernel did."""
    if report and "not_started" in report:
        return Outcome.NOT_STARTED, report["not_started"], report["message"], 0
    if cause:
        return cause[0], cause[0].exit_code, cause[1], 0
    if report is None or "error" in report:
        message = report["error"] if report else "the sandbox ended unexpectedly"
        return Outcome.FAILED, Outcome.FAILED.exit_code, message, 0
    if report["code"] >= 0:
        return Outcome.EXITED, report["code"], "", 0
    number = -report["code"]
    return Outcome.SIGNALLED, 128 + number, f"{signal.strsignal(number)} (signal {number})", number
