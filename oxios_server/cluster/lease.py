"""A node's lease: its promise to have ended its work by a time that the others can see.

The node counts from before it asks for a renewal, and the database from after it is asked, with a
margin for the killing. So when the others find a lease over, that node's work has ended. The two
clocks are never compared. A node that comes back after that has a new id, and nothing of the old.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from oxios.errors import OxiosError
from oxios_server.cluster.postgres.connections import Server, Session, Unusable
from oxios_server.cluster.postgres.schema import CHANNEL
from oxios_server.core import log
from oxios_server.core.text import safe

_MARGIN_SECONDS = 1
_BEAT_SECONDS = 0.5
_UNTIL = "clock_timestamp() + make_interval(secs => ?)"


def _now() -> float:
    # Unlike the monotonic clock, it runs on while the machine is suspended.
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass(frozen=True)
class Hooks:
    """None may wait long, since the lease is not renewed meanwhile."""

    connected: Callable[[], object]
    # Before each renewal. If it raises, there is none.
    check: Callable[[Session], object]
    renewed: Callable[[], object]
    heard: Callable[[set[str]], object]
    health: Callable[[bool], object]
    # It must end the node's work.
    ended: Callable[[], object]


class Lease:
    """One connection both renews and listens, so a node that has gone deaf finds that out."""

    def __init__(self, server: Server, seconds: float, address: str, hooks: Hooks) -> None:
        self.id = os.urandom(8).hex()
        self._server = server
        self._seconds = seconds
        self._address = address
        self._hooks = hooks
        self._session = server.session(seconds / 2, vital=True, setup=f"LISTEN {CHANNEL}")
        self._lock = threading.Lock()
        # Infinite while there is no lease.
        self._end = math.inf
        self._healthy, self._warned = True, False
        self._closed = threading.Event()

    def start(self) -> None:
        """Returns once the node has joined."""
        with self._session.held():
            self._renew()
        for job in (self._keep, self._fence):
            threading.Thread(target=job, name="oxios-lease", daemon=True).start()

    def close(self) -> None:
        """Only once the node's work has ended."""
        self._closed.set()
        self._session.close()
        with suppress(OxiosError):
            self._server.session(2).ask("DELETE FROM nodes WHERE id = ?", self.id)

    def _keep(self) -> None:
        while not self._closed.is_set():
            worked = False
            try:
                with self._session.held():
                    while not self._closed.is_set():
                        self._renew()
                        if not worked:
                            self._hooks.connected()
                        worked = True
                        self._listen()
            except Exception as error:
                # A connection that was merely dropped gets a second try before it counts.
                if not self._closed.is_set() and (self._session.overdue or not worked):
                    self._lose(error)
                    self._closed.wait(_BEAT_SECONDS / 2)

    def _listen(self) -> None:
        beat = time.monotonic() + min(_BEAT_SECONDS, self._seconds / 8)
        while (left := beat - time.monotonic()) > 0:
            if payloads := self._session.notices(left):
                self._hooks.heard(payloads)

    def _renew(self) -> None:
        db, span = self._session, self._seconds + _MARGIN_SECONDS
        self._hooks.check(db)
        asked, joining = _now(), self._end == math.inf
        if joining:
            id = os.urandom(8).hex()
            db.execute("DELETE FROM nodes WHERE expires < clock_timestamp()")
            db.execute(f"INSERT INTO nodes VALUES (?, ?, {_UNTIL})", (id, self._address, span))
            self.id = id
            # Again: a rotation in between did not find this node, and so did not wait for it.
            self._hooks.check(db)
        elif not db.execute(
            f"UPDATE nodes SET expires = {_UNTIL} WHERE id = ? AND expires > clock_timestamp()",
            (span, self.id),
        ).rowcount:
            self._expire(by=math.inf)
            return
        self._expire(by=_now())
        with self._lock:
            if joining or self._end < math.inf:
                self._end = asked + self._seconds
                self._server.resume()
                self._report(True)
        if self._warned:
            self._warned = False
            log.info("the database is back", node=self.id)
        self._hooks.renewed()

    def _fence(self) -> None:
        while not self._closed.wait(min(max(self._end - _now(), 0), _BEAT_SECONDS)):
            self._expire(by=_now())

    def _expire(self, by: float) -> None:
        with self._lock:
            if self._end > by or self._end == math.inf:
                return
            self._end = math.inf
            # First, so that work which comes too late to be ended is not admitted.
            self._server.suspend()
            self._hooks.ended()
            self._report(False)

    def _lose(self, error: Exception) -> None:
        with self._lock:
            self._server.suspend()
            self._report(False)
        # Not under the lock: a log that nobody reads must not hold up the end of the lease.
        cause = error.details if isinstance(error, Unusable) else str(error)
        if not self._warned:
            self._warned = True
            log.warn("the database is lost, so this node takes no work", safe(cause))

    def _report(self, healthy: bool) -> None:
        if healthy != self._healthy:
            self._healthy = healthy
            self._hooks.health(healthy)
