"""The user's own terminal. A guest never gets it, but has one in its sandbox that this follows.

It is left as the shell set it, so keys raise their signals and text typed ahead stays for the
shell, until the command changes its own terminal's modes. Then every key is passed on.
"""

from __future__ import annotations

import fcntl
import os
import select
import sys
import termios
from contextlib import suppress
from typing import Any

from oxios.v1.exec_pb2 import Terminal
from oxios_sandbox.wire import unread_bytes

_INPUT, _OUTPUT, _LOCAL, _CHARACTERS = 0, 1, 3, 6
_NEW_LINES = termios.OPOST | termios.ONLCR
_COOKED_INPUT = termios.BRKINT | termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON
_COOKED_LOCAL = termios.ECHO | termios.ECHONL | termios.ICANON | termios.IEXTEN | termios.ISIG
# Linux's own `struct termios`.
_MODES_BYTES = 36
_MAX_ECHO_BYTES = 1 << 12


def _foreground_of(fd: int) -> int | None:
    """None if it is not this process's controlling terminal."""
    try:
        return os.tcgetpgrp(fd)
    except OSError:
        return None


def in_background(fd: int) -> bool:
    return _foreground_of(fd) not in (None, os.getpgrp())


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


def find() -> Console | None:
    """None unless a standard stream is a terminal: a command whose caller has redirected all three
    has no business with the user's keys."""
    terminals = [fd for fd in (0, 1, 2) if os.isatty(fd)]
    if not terminals:
        return None
    if streams := [fd for fd in terminals if _foreground_of(fd) is not None]:
        path = "/dev/tty"
    else:
        first = os.fstat(terminals[0])
        streams = [fd for fd in terminals if os.path.samestat(os.fstat(fd), first)]
        path = f"/dev/fd/{streams[0]}"
    try:
        # Opened anew, so that it need not block if a pager takes the input first.
        fd = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:
        # After su, the device still belongs to the first user.
        fd = os.dup(streams[0])
    return Console(fd, streams)


class Console:
    def __init__(self, fd: int, streams: list[int]) -> None:
        self.fd = fd
        # Which of the standard streams it is.
        self.streams = streams
        self.hung_up = self.has_passed_keys = False
        # Whether the last thing passed on held Ctrl-C.
        self.interrupted = False
        self._raw = (False, False)
        self._saved: list[Any] | None = None
        self._echoed = b""

    @property
    def is_controlling(self) -> bool:
        return _foreground_of(self.fd) is not None

    @property
    def in_background(self) -> bool:
        return in_background(self.fd)

    @property
    def passes_keys(self) -> bool:
        return self._raw[0]

    def size(self) -> Terminal:
        with suppress(OSError):
            size = os.get_terminal_size(self.fd)
            return Terminal(rows=size.lines, columns=size.columns)
        return Terminal()

    def modes(self) -> bytes:
        """For the command's terminal to start with. In the background they are someone else's."""
        if self.in_background or sys.platform != "linux":
            return b""
        return fcntl.ioctl(self.fd, termios.TCGETS, bytes(_MODES_BYTES))

    def forget(self) -> None:
        """For after a stop, when a shell may have set the modes again."""
        self._raw = (False, False)

    def follow(self, raw_input: bool, raw_output: bool) -> None:
        """With neither, it is as it was found."""
        if self.in_background:
            self.forget()
        elif self._raw != (raw_input, raw_output) or (self._saved and not any(self._raw)):
            self._raw = (raw_input, raw_output)
            self.has_passed_keys |= raw_input
            with suppress(termios.error):
                self._set(raw_input, raw_output)

    def _set(self, raw_input: bool, raw_output: bool) -> None:
        if not (raw_input or raw_output):
            saved, self._saved = self._saved, None
            if saved:
                termios.tcsetattr(self.fd, termios.TCSANOW, saved)
            return
        self._saved = self._saved or termios.tcgetattr(self.fd)
        modes: list[Any] = [*self._saved[:_CHARACTERS], [*self._saved[_CHARACTERS]]]
        if raw_input:
            modes[_INPUT] &= ~_COOKED_INPUT
            modes[_LOCAL] &= ~_COOKED_LOCAL
            modes[_CHARACTERS][termios.VMIN], modes[_CHARACTERS][termios.VTIME] = 1, 0
        if raw_output:
            modes[_OUTPUT] &= ~termios.OPOST
        termios.tcsetattr(self.fd, termios.TCSANOW, modes)

    def is_gone(self) -> bool:
        self.hung_up = not os.isatty(self.fd)
        return self.hung_up

    def lines_waiting(self) -> int:
        """The size of the whole lines that are typed and unread."""
        with suppress(OSError, termios.error):
            if termios.tcgetattr(self.fd)[_LOCAL] & termios.ICANON:
                return unread_bytes(self.fd)
        return 0

    def take(self) -> bytes:
        """The next line, or the next keys, as they should be typed on the command's terminal."""
        try:
            if not select.select([self.fd], [], [], 0)[0]:
                return b""
            modes, data = termios.tcgetattr(self.fd), os.read(self.fd, 1 << 16)
        except BlockingIOError:
            return b""
        except (OSError, termios.error):
            self.hung_up = True
            return b""
        characters = modes[_CHARACTERS]
        self.interrupted = self.passes_keys and characters[termios.VINTR] in data
        if modes[_LOCAL] & termios.ECHO:
            self._echoed = (self._echoed + data.replace(b"\n", b"\r\n"))[-_MAX_ECHO_BYTES:]
        if modes[_LOCAL] & termios.ICANON and not data.endswith(b"\n"):
            data += characters[termios.VEOF]
        return data

    def show(self, data: bytes) -> None:
        # The command's terminal repeats a line that this one has shown already.
        echoed, self._echoed = self._echoed, b""
        if echoed.startswith(data):
            data, self._echoed = b"", echoed[len(data) :]
        elif echoed:
            data = data.replace(echoed, b"", 1)
        # After a hang-up there is nobody to show it to.
        with suppress(OSError, termios.error):
            if termios.tcgetattr(self.fd)[_OUTPUT] & _NEW_LINES == _NEW_LINES:
                data = data.replace(b"\r\n", b"\n")
            write_all(self.fd, data)

    def close(self) -> None:
        self.follow(False, False)
        os.close(self.fd)
