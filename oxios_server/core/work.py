"""Running work, registered under its token's links so that revocation and expiry can stop it.

Work is registered before its token is checked against the store, and a revocation is stored before
the registry is searched. So either the check sees the revocation, or the search sees the work.
Likewise a renewal is stored before it returns, and the store is asked before work expires.
"""

from __future__ import annotations

import enum
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from oxios.errors import Cancelled, OxiosError, TokenExpired, TokenRevoked, Unavailable
from oxios_server.core import log
from oxios_server.core.caller import Caller
from oxios_server.core.home import StateLost
from oxios_server.core.keys import Keys
from oxios_server.core.store import Store

# A stopped call is cut off once its client has kept it waiting this long. Any other gets longer,
# since a call that is cut off cannot say why it ended.
_GRACE_SECONDS = 0.5
_BUSY_GRACE_SECONDS = 5
_STOP_SECONDS = 10
# Kernels tell each other of revocations. This is for one that died before it could.
_RECHECK_SECONDS = 1
_MAX_SEEN_REVOKED = 10_000
# How long expired work goes on while the store does not say whether its token was renewed.
_RENEWAL_SECONDS = 1


class Stop(enum.Enum):
    REVOKED = (TokenRevoked, "the token was revoked")
    EXPIRED = (TokenExpired, "the token expired")
    CANCELLED = (Cancelled, "the call was cancelled")
    SHUTDOWN = (Unavailable, "the kernel is stopping")
    CUT_OFF = (Unavailable, "the node lost its database, and its lease ended")
    STATE_LOST = (Unavailable, "the home's keys or revocations can no longer be read")

    @property
    def error(self) -> OxiosError:
        error: OxiosError = self.value[0](self.value[1])
        return error


class Work:
    """A call, or something that outlives one. Use it as a context manager, or call `finish`."""

    def __init__(self, registry: Registry, caller: Caller) -> None:
        self.caller = caller
        self.started = time.time()
        # Its token's expiry, and whether a renewal moves that.
        self.expires, self.renewable = caller.end({}), True
        # For listings: its `tool`, the audited part of its `request`, and its `id` if it has one.
        self.about: dict[str, Any] = {}
        # Nothing of it runs, so it need not end with the node's lease.
        self.dormant = False
        # Whether it is among what a revocation says that it has stopped.
        self.counted = True
        self.stopped: Stop | None = None
        self.stopped_at = 0.0
        # Ends the work's stream, if its client will not read or write.
        self.cut_off: Callable[[], object] = lambda: None
        # Since when it has been waiting for that.
        self.waiting_since: Callable[[], float] = lambda: float("inf")
        # Has a function called once the reply has gone, or says that it cannot.
        self.defer: Callable[[Callable[[], None]], bool] = lambda chore: False
        self.finished = threading.Event()
        self._registry = registry
        self._hooks: list[Callable[[Stop], object]] = []

    def on_stop(self, hook: Callable[[Stop], object]) -> None:
        """`hook` must not block. It runs at once if the work has already been stopped."""
        with self._registry.lock:
            if self.stopped is None:
                self._hooks.append(hook)
                return
        hook(self.stopped)

    def afterwards(self, chore: Callable[[], None]) -> None:
        """For what the caller need not wait for. `chore` must not block."""
        if not self.defer(chore):
            chore()

    def check(self) -> None:
        """Raises if the work has been stopped. Long loops call it."""
        if self.stopped:
            raise self.stopped.error

    def stop(self, why: Stop) -> None:
        if not self.finished.is_set():
            self._registry.stop(lambda work: work is self, why)

    def detach(self) -> Work:
        """New work under the same token, which goes on when this work ends."""
        with self._registry.lock:
            self.check()
            work = self._registry.add(self.caller)
        work.about = self.about
        return work

    def finish(self) -> None:
        self._registry.remove(self)
        self._hooks.clear()
        self.finished.set()

    def __enter__(self) -> Work:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()


class Registry:
    def __init__(self, store: Store, keys: Keys) -> None:
        self.lock = threading.RLock()
        # Some of the links that are revoked: those that were lately found with work.
        self.seen_revoked: set[str] = set()
        self._store = store
        self._keys = keys
        self._changed = threading.Condition(self.lock)
        self._live: set[Work] = set()
        self._wake_at = float("inf")
        self._closed = False
        threading.Thread(target=self._keep_time, name="oxios-expiry", daemon=True).start()

    def end_of(self, caller: Caller) -> float:
        """When a token's work ends, as far as is known. If that has passed, it is certain."""
        if (end := caller.end({})) <= time.time():
            end = caller.end(self._store.renewals(caller.ids))
        return min(end, self._keys.end_of(caller.key))

    def _end(self, work: Work) -> float:
        expires = work.expires if work.renewable else work.caller.end({})
        return min(expires, self._keys.end_of(work.caller.key))

    def _follow_renewals(self, works: Collection[Work]) -> None:
        works = [work for work in works if work.renewable and work.expires < work.caller.deadline]
        with suppress(OxiosError):
            links = {id for work in works for id in work.caller.ids}
            renewals = self._store.renewals(links) if links else {}
            with self.lock:
                for work in works:
                    work.expires = max(work.expires, work.caller.end(renewals))

    def _stop_expired(self) -> None:
        now = time.time()
        due = {work for work in self.live() if not work.stopped and self._end(work) <= now}
        if due:
            # Aside, since the store may stall.
            asking = threading.Thread(target=self._follow_renewals, args=(due,), daemon=True)
            with suppress(RuntimeError):
                asking.start()
                asking.join(_RENEWAL_SECONDS)
            self.stop(lambda work: work in due and self._end(work) <= now, Stop.EXPIRED)

    def add(self, caller: Caller) -> Work:
        work = Work(self, caller)
        with self.lock:
            if self._closed:
                raise Stop.SHUTDOWN.error
            self._live.add(work)
            self._wake_by(min(self._end(work), time.time() + _RECHECK_SECONDS))
        return work

    def remove(self, work: Work) -> None:
        with self.lock:
            self._live.discard(work)

    def live(self) -> list[Work]:
        with self.lock:
            return list(self._live)

    def stop(self, chosen: Callable[[Work], bool], why: Stop) -> list[Work]:
        """Does not wait. All are marked under the lock, so none can detach new work meanwhile."""
        hooks = []
        with self.lock:
            works = [work for work in self._live if chosen(work)]
            for work in (work for work in works if work.stopped is None):
                work.stopped, work.stopped_at = why, time.time()
                hooks += work._hooks
                self._wake_by(work.stopped_at + _GRACE_SECONDS)
        for hook in hooks:
            try:
                hook(why)
            except Exception:
                log.failure("a stop hook failed")
        return works

    def stop_revoked(self) -> list[Work]:
        """Stops what another kernel may have ended: revoked links, and keys rotated out."""
        try:
            return self._stop_revoked()
        except StateLost:
            # Nobody could revoke it now. What only waits is kept, for when the files are back.
            self.stop(lambda work: not work.dormant, Stop.STATE_LOST)
            raise

    def _stop_revoked(self) -> list[Work]:
        self._keys.refresh()
        now = time.time()
        keyless = self.stop(lambda work: self._keys.end_of(work.caller.key) <= now, Stop.EXPIRED)
        with self.lock:
            links = {id for work in self._live for id in work.caller.ids}
        revoked = self._store.revoked_among(links) if links else set()
        if len(self.seen_revoked) > _MAX_SEEN_REVOKED:
            self.seen_revoked.clear()
        self.seen_revoked |= revoked
        works = self.stop(lambda work: not revoked.isdisjoint(work.caller.ids), Stop.REVOKED)
        # In case the store is away when they fall due.
        self._follow_renewals(self.live())
        return list({*works, *keyless})

    def close(self) -> None:
        with self.lock:
            self._closed = True
        wait_for(self.stop(lambda work: True, Stop.SHUTDOWN))
        with self.lock:
            self._changed.notify()

    def _wake_by(self, moment: float) -> None:
        if moment < self._wake_at:
            self._wake_at = moment
            self._changed.notify()

    def _keep_time(self) -> None:
        trouble = ""
        while self._sleep():
            try:
                self._stop_expired()
                # A distant store is watched by the node, since it could hold up this thread.
                if not self._store.distant:
                    self.stop_revoked()
                trouble = ""
            # Any, such as a lack of descriptors: without this thread nothing would expire.
            except Exception as error:
                if trouble != (trouble := str(error)):
                    log.error("revocations cannot be read", cause=trouble)
            now = time.time()
            with self.lock:
                works = list(self._live)
                for work in works:
                    due = work.stopped_at + _GRACE_SECONDS if work.stopped else self._end(work)
                    self._wake_by(min(max(due, now + 0.02), now + _RECHECK_SECONDS))
            for work in works:
                stalled = max(work.stopped_at, work.waiting_since()) + _GRACE_SECONDS
                if work.stopped and now >= min(stalled, work.stopped_at + _BUSY_GRACE_SECONDS):
                    work.cut_off()

    def _sleep(self) -> bool:
        """False once there will be no more work."""
        with self.lock:
            while (left := self._wake_at - time.time()) > 0:
                if self._closed and not self._live:
                    return False
                self._changed.wait(min(left, _RECHECK_SECONDS) if left < float("inf") else None)
            self._wake_at = float("inf")
        return True


def wait_for(works: Collection[Work]) -> bool:
    deadline = time.monotonic() + _STOP_SECONDS
    return all(work.finished.wait(max(0, deadline - time.monotonic())) for work in works)


def count(works: Collection[Work]) -> int:
    return sum(work.counted for work in works)
