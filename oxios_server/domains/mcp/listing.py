"""A server's list of tools, fetched aside, so that a slow server holds up nobody."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from oxios.v1.mcp_pb2 import ListMcpToolsResponse as Tools
from oxios_server.core.work import Work

# Between two fetches that the server asks for. It doubles while they find nothing new.
_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.1, 10


class Listing:
    def __init__(self, fetch: Callable[[], Tools], changed: Callable[[], None]) -> None:
        self._fetch, self._changed = fetch, changed
        self._lock = threading.Lock()
        self._fetching: Future[Tools] | None = None
        self._began = 0.0
        self._outdated = False
        self._pause = _PAUSE_SECONDS
        self._known: Tools | None = None
        # Whether a caller has had an answer, which a change would make wrong.
        self._answered = False

    def begin(self) -> Future[Tools]:
        with self._lock:
            if not self._fetching:
                self._fetching, self._began = Future(), time.monotonic()
                threading.Thread(target=self._run, args=(self._fetching,), daemon=True).start()
            return self._fetching

    def result(self, fetching: Future[Tools], caller: Work, patience: float) -> Tools | None:
        """Once the fetch has taken `patience` seconds, unless that is 0: the last list, if any."""
        stopped: Future[Any] = Future()
        caller.on_stop(stopped.set_result)
        left = max(0, self._began + patience - time.monotonic()) if patience else None
        wait([fetching, stopped], left, FIRST_COMPLETED)
        caller.check()
        with self._lock:
            self._answered = True
            return fetching.result() if fetching.done() else self._known

    def outdate(self) -> None:
        """The server says that its tools have changed."""
        with self._lock:
            if not self._outdated:
                self._outdated = True
                threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        time.sleep(self._pause)
        # One that is under way may be from before the change.
        if earlier := self._fetching:
            wait([earlier])
        self._outdated, self._pause = False, min(2 * self._pause, _MAX_PAUSE_SECONDS)
        if self._answered or self._known is not None:
            self.begin()

    def _run(self, fetching: Future[Tools]) -> None:
        try:
            found = self._fetch()
        except Exception as error:
            with self._lock:
                self._fetching = None
                fetching.set_exception(error)
            return
        with self._lock:
            same = found == self._known
            news = self._answered and not same
            self._known, self._fetching = found, None
            self._pause = self._pause if same else _PAUSE_SECONDS
            fetching.set_result(found)
        if news:
            self._changed()
