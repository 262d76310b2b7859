"""A command that a client runs as a shell's job.

Each of its streams can be a pipe or its terminal. Besides output, it reports what a shell and a
terminal would see for themselves: how much input was really read, stops, and the terminal's modes.
"""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import struct
import termios
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from oxios_sandbox import wire
from oxios_sandbox.process import STDERR, STDOUT, Process
from oxios_sandbox.terminal import Terminal
from oxios_sandbox.wire import Message

# More of `output`'s streams. STATE has no data, and says that `Job.state` has changed.
STATE, TERMINAL = 0, 3
# Past this much input that the command has not taken, whoever writes more has to wait.
MAX_PENDING_BYTES = 4 << 20
# Nothing tells when a pipe has been emptied or a terminal's modes have changed.
_LOOK_MILLISECONDS = 50


class State(NamedTuple):
    """See JobState in exec.proto."""

    answered: int
    stdin_read: int
    raw_input: bool
    raw_output: bool
    reading: bool
    wants_line: bool
    stopped_by: int


def _only_began_to_read(before: State | None, now: State | None) -> bool:
    was_reading = before and before.reading
    return bool(now and now.reading and not (was_reading or now.raw_input or now.raw_output))


class _Input:
    """Bytes on their way into a descriptor that does not block. It takes the descriptor over."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.pending = bytearray()
        self.written = 0

    def push(self) -> None:
        try:
            while self.pending:
                size = os.write(self.fd, self.pending)
                self.written += size
                del self.pending[:size]
        except BlockingIOError:
            pass
        except OSError:
            self.pending.clear()

    def unread(self) -> int:
        """For a pipe. It keeps its content after its readers have gone."""
        if self.fd < 0 or not self.written:
            return 0
        return wire.unread_bytes(self.fd)

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1


class Job(Process):
    """Giving it input does not wait for the command, so that no signal is held up behind that."""

    state: State | None = None

    def _connect(self, request: Message, extra: Sequence[int]) -> None:
        self._changed = threading.Condition()
        self._terminal: Terminal | None = None
        # Where the leader of its session reports stops, while it has one.
        self._stops: socket.socket | None = None
        self._answered = self._stopped_by = 0
        self._wants_line = self._closing = self._over = False
        self._unwanted: set[int] = set()
        self._typed = _Input(-1)
        self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        try:
            if self.command.terminal:
                self._connect_terminal(request, extra)
            else:
                self._connect_pipes(request, extra)
        except BaseException:
            os.close(self._wake)
            raise
        self._piped, self._stdin = _Input(self._stdin), -1

    def _connect_terminal(self, request: Message, extra: Sequence[int]) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._connect_pipes(request, [theirs.fileno(), *extra])
            reply, fds = wire.receive_reply(ours)
            if reply and fds:
                os.set_blocking(fds[0], False)
                self._outputs[fds[0]] = TERMINAL
                self._terminal = Terminal(os.dup(fds[0]), reply["modes"])
                self._typed, self._stops = _Input(os.dup(fds[0])), ours.dup()

    def write(self, data: bytes, stopped: Callable[[], bool] = lambda: False) -> bool:
        return self._give(self._piped, data)

    def type(self, keys: bytes) -> None:
        self._give(self._typed, keys)

    def _give(self, input: _Input, data: bytes) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: len(input.pending) < MAX_PENDING_BYTES or self._over)
            if input.fd < 0:
                return False
            input.pending += data
            input.push()
            self._notify()
        return True

    def close_stdin(self) -> None:
        """Takes effect once the pipe is empty, since a closed one cannot be measured."""
        with self._changed:
            self._closing = True
            self._notify()

    def close_output(self, stream: int) -> None:
        """The command then meets a broken pipe, as it would if it held the client's own."""
        with self._changed:
            self._unwanted.add(stream)
            self._notify()

    def resize(self, rows: int, columns: int) -> None:
        with self._changed, suppress(OSError):
            if self._terminal:
                size = struct.pack("HHHH", rows, columns, 0, 0)
                fcntl.ioctl(self._terminal.master, termios.TIOCSWINSZ, size)

    def forward(self, number: int) -> None:
        """Sends a signal that the client was sent."""
        with self._changed:
            self._answered += 1
            self._notify()
            if self._terminal and self._terminal.interrupt(number):
                return
            self._hear_stops()
            if number == signal.SIGCONT:
                self._stopped_by = 0
            elif number == signal.SIGTSTP and not self._stops:
                # With no leader, Linux would drop it.
                number, self._stopped_by = signal.SIGSTOP, signal.SIGTSTP
        self.signal(number)

    def offer_line(self) -> None:
        """The next state says whether the command is waiting for a line from its terminal."""
        with self._changed:
            self._wants_line = bool(
                self._terminal and not self._typed.pending and self._terminal.wants_line()
            )
            self._answered += 1
            self._notify()

    def _notify(self) -> None:
        if not self._over:
            os.eventfd_write(self._wake, 1)

    def output(self) -> Iterator[tuple[int, bytes]]:
        if self._exit:
            return
        ready: list[int] = []
        pause = 1
        while self._status not in ready:
            found = [(self._outputs[fd], self._take(fd)) for fd in ready if fd in self._outputs]
            before, changed = self.state, self._update(ready)
            if _only_began_to_read(before, self.state):
                # That stops a job in the background, which must have shown its prompt by then.
                yield from ((stream, data) for stream, data in (*found, *self._drained()) if data)
                found = []
            # The modes come first, or a password's prompt would show before echo is off.
            if changed:
                yield STATE, b""
            yield from ((stream, data) for stream, data in found if data)
            if self._stopped_by:
                # And a stop comes last, since a program puts the screen in order before it stops.
                yield from self._drained()
                self._update([], with_stop=True)
                yield STATE, b""
            pause = 1 if changed or ready else min(2 * pause, _LOOK_MILLISECONDS)
            ready = self._wait(pause)
        self._report = self._read_report()
        last = self._drained()
        self._update([])
        self._finish()
        yield STATE, b""
        yield from last

    def _take(self, fd: int) -> bytes | None:
        if (data := self._read(fd)) == b"":
            self._drop_output(fd)
        return data

    def _drop_output(self, fd: int) -> None:
        del self._outputs[fd]
        os.close(fd)

    def _wait(self, pause: int) -> list[int]:
        waiting = select.poll()
        with self._changed:
            for fd, stream in [*self._outputs.items()]:
                if stream in self._unwanted & {STDOUT, STDERR}:
                    self._drop_output(fd)
            for fd in (*self._outputs, self._status, self._wake):
                waiting.register(fd, select.POLLIN)
            if self._stops:
                waiting.register(self._stops, select.POLLIN)
            for input in (self._piped, self._typed):
                if input.pending:
                    waiting.register(input.fd, select.POLLOUT)
        assert self.state
        if self.state.stdin_read == self._piped.written:
            pause = _LOOK_MILLISECONDS if self._terminal else -1
        return [fd for fd, _ in waiting.poll(pause)]

    def _update(self, ready: list[int], *, with_stop: bool = False) -> bool:
        """Moves input along, and says whether there is a new state."""
        with self._changed:
            if self._wake in ready:
                os.eventfd_read(self._wake)
            self._hear_stops()
            self._piped.push()
            self._typed.push()
            self._changed.notify_all()
            unread = self._piped.unread()
            if self._closing and not (unread or self._piped.pending):
                self._piped.close()
            terminal, before = self._terminal, self.state
            self.state = State(
                self._answered,
                self._piped.written - unread,
                *(terminal.raw() if terminal else (False, False)),
                reading=bool(terminal and terminal.has_reader()),
                wants_line=self._wants_line,
                stopped_by=self._stopped_by if with_stop else 0,
            )
            self._wants_line = False
            if with_stop:
                self._stopped_by = 0
            return self.state != before

    def _hear_stops(self) -> None:
        with suppress(BlockingIOError):
            if self._stops and (signals := self._stops.recv(4096, socket.MSG_DONTWAIT)):
                self._stopped_by = signals[-1]
            elif self._stops:
                self._stops.close()
                self._stops = None

    def _drop_stdin(self) -> None:
        with self._changed:
            self._over = True
            for held in (self._piped, self._typed, self._terminal, self._stops):
                if held:
                    held.close()
            self._terminal = self._stops = None
            os.close(self._wake)
            self._changed.notify_all()
