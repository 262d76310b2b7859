"""A thread that starts only once one of its sockets is used. Most commands use none."""

from __future__ import annotations

import select
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache

from oxios_sandbox.wire import readable

_lock = threading.RLock()
_waiting: dict[int, Standby] = {}


class Standby:
    """`run` then owns the sockets. If it never starts, `abandon` is called in its place."""

    def __init__(
        self, fds: Collection[int], run: Callable[[], None], abandon: Callable[[], None]
    ) -> None:
        self._fds, self._abandon = tuple(fds), abandon
        self._thread = threading.Thread(target=run, name="oxios-egress", daemon=True)
        with _lock:
            for fd in self._fds:
                _epoll().register(fd, select.EPOLLIN)
                _waiting[fd] = self

    def decide(self, *, start_if_used: bool) -> None:
        """Afterwards the thread has started, or never will."""
        with _lock:
            if not (fds := self._fds):
                return
            self._fds = ()
            for fd in fds:
                del _waiting[fd]
                _epoll().unregister(fd)
            try:
                if start_if_used and any(readable(fd, 0) for fd in fds):
                    self._thread.start()
            finally:
                if not self._thread.ident:
                    self._abandon()

    def join(self, seconds: float | None = None) -> None:
        if self._thread.ident:
            self._thread.join(seconds)


@cache
def _epoll() -> select.epoll:
    epoll = select.epoll()
    threading.Thread(target=_watch, args=(epoll,), name="oxios-standby", daemon=True).start()
    return epoll


def _watch(epoll: select.epoll) -> None:
    while True:
        for fd, _ in epoll.poll():
            # With no thread to be had, that one sandbox's connections are refused.
            with _lock, suppress(RuntimeError):
                # The number may have gone to another sandbox's socket since the event.
                if fd in _waiting and readable(fd, 0):
                    _waiting[fd].decide(start_if_used=True)
