"""Has a call that computes for long leave the interpreter to one that has just come.

Python's own switching is not enough. A short call lets go of the interpreter at each system call,
and would wait to get it back every time.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from oxios_sandbox.files.stop import Stop
from oxios_server.core.work import Work
from oxios_server.runtime.turns import Around

# Work is long once it has used this much CPU.
_LONG_SECONDS = 0.005
# How long after it came a call is still given way to.
_NEW_SECONDS = 0.02


class Arrivals:
    def __init__(self, paused: Around) -> None:
        self._paused = paused
        # Each thread's own arrival, and the one before it.
        self._own = threading.local()
        # The latest call's thread, when it stops being new, and its end.
        self._latest = (0, 0.0, threading.Event())

    def add(self) -> threading.Event:
        """For the thread of a call that has just come, which sets the event at its end."""
        self._announce(ended := threading.Event())
        return ended

    @contextmanager
    def queued(self) -> Iterator[None]:
        """Nothing pauses for a call that waits for its turn. It is new again once it has one."""
        own, before = self._own.arrivals
        if self._latest is own:
            self._latest = before
        (ended := own[2]).set()
        yield
        ended.clear()
        self._announce(ended)

    def _announce(self, ended: threading.Event) -> None:
        own = (threading.get_ident(), time.monotonic() + _NEW_SECONDS, ended)
        self._own.arrivals, self._latest = (own, self._latest), own

    def stop_for(self, work: Work) -> Stop:
        """Says whether the work has been stopped. May pause first, for as long as it computed."""
        started, paused = time.thread_time(), 0.0

        def stopped() -> bool:
            nonlocal paused
            thread, until, ended = self._latest
            is_new = (now := time.monotonic()) < until and not ended.is_set()
            is_other = is_new and thread != threading.get_ident()
            if is_other and time.thread_time() - started > max(_LONG_SECONDS, paused):
                with self._paused():
                    ended.wait(until - now)
                paused += time.monotonic() - now
            return work.stopped is not None

        return stopped
