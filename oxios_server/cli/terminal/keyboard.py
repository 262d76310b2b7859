"""Decides when what the user has typed goes to the command.

A command that has changed its terminal's modes gets every key. Any other is offered each line, and
gets it only while it is waiting for one. What it never waits for is left to the shell.
"""

from __future__ import annotations

import time

from oxios.v1.exec_pb2 import JobState, StreamRequest
from oxios_server.cli.terminal.console import Console
from oxios_server.cli.terminal.requests import Requests

# How often to offer a line again, or to see whether the job has come to the foreground.
LOOK_SECONDS = 0.2
_FIRST_PAUSE_SECONDS = 0.002


class Keyboard:
    def __init__(self, screen: Console, requests: Requests) -> None:
        self.screen, self.fd = screen, screen.fd
        self._requests = requests
        # The number of the offer that awaits its answer, if one does.
        self._offer = 0
        self._next_offer = self._pause = 0.0
        self._declined_bytes = 0
        self._away = screen.in_background

    def is_out_of_reach(self) -> bool:
        return self.screen.hung_up or self.screen.in_background

    def is_listening(self) -> bool:
        due = not self._offer and time.monotonic() >= self._next_offer
        return (due or self.screen.passes_keys) and not self.is_out_of_reach()

    def patience(self) -> float:
        left = self._next_offer - time.monotonic()
        return max(left, 0) if left > -_FIRST_PAUSE_SECONDS else LOOK_SECONDS

    def heard(self) -> None:
        """For when the terminal is readable."""
        if self.screen.is_gone():
            return
        if self.screen.passes_keys:
            self._pass_on()
        else:
            self._offer = self._requests.ask(StreamRequest(offer_line=True))

    def follow(self, state: JobState) -> None:
        # Only the foreground hears of a new size.
        if self._away != (away := self.screen.in_background):
            self._away = away
            self._requests.post(StreamRequest(resize=self.screen.size()))
        if self.screen.passes_keys and not state.raw_input and not away:
            # Linux would make a line of them.
            self._pass_on()
        self.screen.follow(state.raw_input, state.raw_output)

    def answer(self, state: JobState) -> None:
        if not self._offer or state.answered < self._offer:
            return
        self._offer = 0
        if self.is_out_of_reach():
            return
        before, self._declined_bytes = self._declined_bytes, self.screen.lines_waiting()
        if state.wants_line:
            self._pass_on()
        # A command that only peeks at its input is never seen waiting, so an empty line insists.
        elif self._declined_bytes == before + 1:
            while self.screen.lines_waiting() and self._pass_on():
                pass
        else:
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE_SECONDS), LOOK_SECONDS)
            self._next_offer = time.monotonic() + self._pause

    def end_of_file(self) -> None:
        self._requests.post(StreamRequest(typed=b"\x04"))

    def _pass_on(self) -> bool:
        self._declined_bytes, self._pause = 0, 0
        if keys := self.screen.take():
            self._requests.post(StreamRequest(typed=keys))
        return bool(keys)
