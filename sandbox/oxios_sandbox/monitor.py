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
        self._woken = threading.Event()
        self._idle = self._closed = False
        self._busy_until = 0.0
        threading.Thread(target=self._run, name="oxios-monitor", daemon=True).start()

    def add(self, check: Callable[[], None]) -> None:
        """`check` must not raise."""
        self._checks.add(check)
        self._busy_until = time.monotonic() + _LINGER_SECONDS
        # Read after the check is in, as the thread does the reverse: one of the two sees the other.
        if self._idle:
            self._woken.set()

    def remove(self, check: Callable[[], None]) -> None:
        self._checks.discard(check)

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def _run(self) -> None:
        spent = 0.0
        while not self._closed:
            self._idle = True
            if not (self._checks or time.monotonic() < self._busy_until):
                self._woken.wait()
                self._woken.clear()
            self._idle = False
            # However much there is to look at, most of the time is left for serving calls.
            time.sleep(max(_TICK_SECONDS, 3 * spent))
            start = time.thread_time()
            for check in self._checks.copy():
                check()
            spent = time.thread_time() - start
