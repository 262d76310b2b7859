"""A question on the user's terminal, while a command that shares it is kept away.

The command's output is held back, so it cannot draw over the question. An answer has a number that
was chosen after that, so neither keys typed ahead nor a terminal's replies to the command are one.
"""

from __future__ import annotations

import os
import re
import secrets
import select
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from oxios_server.cli.terminal.console import in_background, write_all

# Ends a control string that the command left open, and undoes what could hide or garble text.
_PLAIN = "\x18\x1b\\\x1b[?2026l\x1b(B\x0f\x1b[0m\x1b[?7h\x1b[4l\x1b7\x1b[r\x1b[?69l\x1b8\x1b[0m"
# Plain keys for as long as the question lasts, where a terminal has kitty's protocol.
_PUSH_KEYS, _POP_KEYS = "\x1b[>0u", "\x1b[<u"
_SEQUENCE = re.compile(rb"\x1b(\[[ -?]*[@-~]|[\]P_^X].*?(\x07|\x1b\\)|O?.)?", re.DOTALL)
# What the keypad's digits and Enter send, in the mode that a full-screen program sets.
_KEYPAD = {b"\x1bO%c" % key: b"%c" % (key - 64) for key in b"pqrstuvwxyM"}
_ANSWER = re.compile(r"(o|once|a|always) *([0-9]+)")
_TRIES = 5
_LOOK_SECONDS = 0.1


class Prompt:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        # Keeps the command from the terminal. Whoever joins the two sets it.
        self.pause: Callable[[], AbstractContextManager[object]] = nullcontext
        self._closed = threading.Event()
        self._asking = threading.Lock()

    def ask(self, question: str) -> str:
        """Returns "once", "always" or "no". `question` must be harmless text."""
        while in_background(self._fd) and not self._closed.wait(_LOOK_SECONDS):
            pass
        with self.pause(), self._asking:
            if self._closed.is_set():
                return "no"
            with self._taken():
                return self._answer(question)

    def close(self) -> None:
        """Returns once the terminal is as it was."""
        self._closed.set()
        with self._asking:
            pass

    @contextmanager
    def _taken(self) -> Iterator[None]:
        saved = termios.tcgetattr(self._fd)
        tty.setraw(self._fd, termios.TCSAFLUSH)
        try:
            self._say(f"{_PLAIN}{_PUSH_KEYS}\n\x1b[J")
            yield
        finally:
            with suppress(OSError, termios.error):
                self._say(_POP_KEYS)
                termios.tcsetattr(self._fd, termios.TCSANOW, saved)

    def _answer(self, question: str) -> str:
        for _ in range(_TRIES):
            number = 100 + secrets.randbelow(900)
            self._say(
                f"oxios: {question}\n"
                f"       Type o{number} (once: this run), a{number} (always: this project)"
                " or n (no): "
            )
            line = self._line().strip().lower()
            self._say("\n")
            if line in ("n", "no"):
                break
            if (found := _ANSWER.fullmatch(line)) and found[2] == str(number):
                return "once" if line[0] == "o" else "always"
        return "no"

    def _line(self) -> str:
        """Ctrl-C, Ctrl-D and the end of the run all say no."""
        line = ""
        while not self._closed.is_set():
            if not select.select([self._fd], [], [], _LOOK_SECONDS)[0]:
                continue
            typed = os.read(self._fd, 1024) or b"\x04"
            for key in _SEQUENCE.sub(lambda s: _KEYPAD.get(s[0], b""), typed).decode("latin-1"):
                if key in "\x03\x04":
                    return "n"
                if key in "\r\n":
                    return line
                if key in "\b\x7f" and line:
                    line = line[:-1]
                    self._say("\b \b")
                elif " " <= key <= "~" and len(line) < 16:
                    line += key
                    self._say(key)
        return "n"

    def _say(self, text: str) -> None:
        write_all(self._fd, text.replace("\n", "\r\n").encode())
