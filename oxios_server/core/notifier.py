"""Wakes whoever waits for the store to change."""

from __future__ import annotations

import threading


class Notifier:
    """Says that something may have changed. Read `count` first, then look, then `wait`."""

    def __init__(self) -> None:
        self.count = 0
        self._changed = threading.Condition()

    def notify(self, *_: object) -> None:
        with self._changed:
            self.count += 1
            self._changed.notify_all()

    def wait(self, seen: int, seconds: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.count != seen, seconds)
