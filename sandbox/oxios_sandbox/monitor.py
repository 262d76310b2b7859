"""One thread that looks in on every live sandbox, and sleeps when there is none.

Limits cannot be left to the thread that serves a call: a slow reader can block it for ever.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 0.02


class Monitor:
    def __init__(self) -> None:
        self._checks: set[Callable[[], None]] = set()
        self._changed = threading.Condition()
        self._closed = False
        threading.Thread(target=self._run, name="oxios-monitor", daemon=True).start()

    def add(self, check: Callable[[], None]) -> None:
        """`check` must not raise."""
        with self._changed:
            self._checks.add(check)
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
                self._changed.wait_for(lambda: self._checks or self._closed)
            # However much there is to look at, most of the time is left for serving calls.
            time.sleep(max(_TICK_SECONDS, 3 * spent))
            start = time.thread_time()
            with self._changed:
                checks = list(self._checks)
            for check in checks:
                check()
            spent = time.thread_time() - start
