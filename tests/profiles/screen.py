"""A terminal whose screen can be read, for programs that draw on it."""

import os
import select
import time
from functools import cached_property

import pyte

from harness import PATIENCE
from terminal import Terminal

ROWS, COLUMNS = 50, 120


class _Display(pyte.Screen):
    def __init__(self, reply):
        super().__init__(COLUMNS, ROWS)
        self.write_process_input = reply

    # pyte knows neither's private form.
    def report_device_status(self, mode=0, private=False):
        if not private:
            super().report_device_status(mode)

    def select_graphic_rendition(self, *attributes, private=False):
        pass


class Screen(Terminal):
    def __init__(self, argv, env, cwd):
        super().__init__(argv, env, cwd)
        self.resize(ROWS, COLUMNS)
        self._display = _Display(self.type)
        self._stream = pyte.ByteStream(self._display)

    @cached_property
    def text(self):
        rows = (self._display.buffer[row] for row in range(ROWS))
        return "\n".join("".join(row[at].data for at in range(COLUMNS)).rstrip() for row in rows)

    def leave(self, pressing):
        self.until(lambda: self._process.poll() is not None, pressing)
        while self._read(0):
            pass
        return self.wait()

    def until(self, goal, pressing=""):
        """For a text or a condition. A program may drop keys as it draws, so they are repeated."""
        condition = goal if callable(goal) else lambda: goal in self.text
        deadline, next_press = time.monotonic() + 90 * PATIENCE, time.monotonic() + 0.3
        while not condition():
            assert time.monotonic() < deadline, self.text
            if pressing and time.monotonic() > next_press:
                self.type(pressing)
                next_press = time.monotonic() + 2
            ended = self._process.poll() is not None
            assert self._read(0.05) or not ended or condition(), self.text

    def _read(self, seconds):
        if ready := select.select([self._master], [], [], seconds)[0]:
            self._stream.feed(os.read(self._master, 1 << 16))
            vars(self).pop("text", None)
        return bool(ready)
