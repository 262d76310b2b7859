"""Threads for jobs that may never end, such as a look-up. Unlike an executor's, none is joined."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

Job = Callable[[], None]


class Workers:
    """No job waits for another. One thread stays for the next, since starting one is slow."""

    def __init__(self, name: str, most: int) -> None:
        self._name = name
        self._room = threading.Semaphore(most)
        self._next: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._waiting = self._closed = False

    def start(self, job: Job) -> None:
        """Raises ValueError if the most are already under way."""
        if not self._room.acquire(blocking=False):
            raise ValueError("too many jobs")
        with self._lock:
            waiting, self._waiting = self._waiting, False
        if waiting:
            self._next.put(job)
        else:
            threading.Thread(target=self._work, args=(job,), name=self._name, daemon=True).start()

    def close(self) -> None:
        """After the last `start`."""
        with self._lock:
            self._closed = True
            if self._waiting:
                self._next.put(None)

    def _work(self, job: Job | None) -> None:
        while job:
            try:
                job()
            finally:
                self._room.release()
            with self._lock:
                if self._waiting or self._closed:
                    return
                self._waiting = True
            job = self._next.get()
