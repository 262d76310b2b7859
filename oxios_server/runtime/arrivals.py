"""Has a call that computes for long leave the interpreter to one that has just come.

Python's own switching is not enough. A short call lets go of the interpreter at each system call,
and would wait to get it back every time.
"""

from __future__ import annotations

import threading
import time

from oxios_sandbox.files.stop import Stop
from oxios_server.core.work import Work

# Work is long once it has used this much CPU.
_LONG_SECONDS = 0.005
# How long after it came a call is still given way to.
_NEW_SECONDS = 0.02


class Arrivals:
    def __init__(self) -> None:
        # The latest call's thread, when it stops being new, and its end.
        self._latest = (0, 0.0, threading.Event())

    def add(self) -> threading.Event:
        """For the thread of a call that has just come, which sets the event at its end."""
        ended = threading.Event()
        self._latest = (threading.get_ident(), time.monotonic() + _NEW_SECONDS, ended)
        return ended

    def stop_for(self, work: Work) -> Stop:
        """Says whether the work has been stopped. May pause first, for as long as it computed."""
        started, paused = time.thread_time(), 0.0

        def stopped() -> bool:
            nonlocal paused
            thread, until, ended = self._latest
            is_new = (now := time.monotonic()) < until and not ended.is_set()
            is_other = is_new and thread != threading.get_ident()
            if is_other and time.thread_time() - started > max(_LONG_SECONDS, paused):
                ended.wait(until - now)
                paused += time.monotonic() - now
            return work.stopped is not None

        return stopped
