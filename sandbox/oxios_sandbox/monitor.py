"""One thread that looks in on every live sandbox, and sleeps when there is none.

Limits cannot be left to the thread that serves a call: a slow reader can block it for ever.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 0.02
# Waking this thread would slow a short command down, so between commands it stays up a while.
_LINGER_SECONDS = 1


class Monitor:
    def __init__(self) -> None:
        self._checks: set[Callable[[], None]] = set()
        self._changed = threading.Condition()
        self._closed = False
        self._busy_until = 0.0
        threading.Thread(target=self._run, name="oxios-monitor", daemon=True).start()

    def add(self, check: Callable[[], None]) -> None:
        """`check` must not raise."""
        with self._changed:
            self._checks.add(check)
            self._busy_until = time.monotonic() + _LINGER_SECONDS
            self._changed.notify()

    def remove(self, check: Callable[[], None]) -> None:
        with self._changed:
            self._checks.discard(check)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _run(self) -> None:
        spent = 0.0
        while not self._closed:
            with self._changed:
                while not (self._checks or self._closed or time.monotonic() < self._busy_until):
                    self._changed.wait()
            # However much there is to look at, most of the time is left for serving calls.
            time.sleep(max(_TICK_SECONDS, 3 * spent))
            start = time.thread_time()
            with self._changed:
                checks = list(self._checks)
            for check in checks:
                check()
            spent = time.thread_time() - start
