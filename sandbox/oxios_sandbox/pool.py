"""Sandboxes made ahead of need. Each is used once, and only if it is as good as a new one.

A bare one has its namespaces and the system's folders. Once a plan has been used twice, a stock is
sealed with it ahead. Both sorts grow in number whenever a call finds too few, and shrink when some
go unused.
"""

from __future__ import annotations

import math
import os
import queue
import select
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from oxios_sandbox import layout
from oxios_sandbox.errors import Changed, SandboxError
from oxios_sandbox.init_handle import InitHandle, OnWait
from oxios_sandbox.launcher import Launcher, Stalled
from oxios_sandbox.plan import MAX_PINS, Plan

_MAX_SEALED = 16
_MAX_PLANS = 16
# Listeners wait in a message, and Linux caps the descriptors that all of a user's messages hold.
_MAX_HELD = {"listeners": 256, "pins": 2 * MAX_PINS}
_MAX_BARE = 8
# With this many on their way, a call that waits is short of CPU and not of sandboxes.
_ENOUGH_UNDER_WAY = 4
_TRIM_SECONDS = 1
# A stock holds memory and mounts. Only the latest outlasts this much disuse.
_KEEP_SECONDS = 60
# Long enough for a reply to reach its caller before the clearing up competes with it.
_DELAY_SECONDS = 0.002


@dataclass
class _Stock:
    """The sandboxes that are sealed with one plan."""

    inits: deque[InitHandle] = field(default_factory=deque)
    # The fewest that were waiting since the last trim.
    least: int = 0
    uses: int = 0
    used_at: float = 0
    # How many descriptors of each kind one sandbox holds.
    held: Counter[str] = field(default_factory=Counter)


class Pool:
    """An idle stock has `warm` sandboxes. With 0, none at all is made ahead."""

    def __init__(self, launcher: Launcher, warm: int) -> None:
        self.launcher = launcher
        self._warm = warm
        self._lock = threading.Lock()
        self._bare: deque[InitHandle] = deque()
        # How many bare ones to keep, and when a call last found none.
        self._bare_wanted, self._short_at = min(warm, 1), 0.0
        # By plan's key, the one used longest ago first.
        self._stocks: dict[str, _Stock] = {}
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        # Linux signals here when anything is mounted or unmounted.
        self._mountinfo = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._mounts = select.poll()
        self._mounts.register(self._mountinfo, select.POLLPRI)
        self._system_version = layout.system_version()
        self._generation = 0
        self._thread = threading.Thread(target=self._run, name="oxios-pool", daemon=True)
        self._thread.start()

    def take_bare(self) -> InitHandle:
        with self._lock:
            self._drop_stale()
            if self._bare:
                return self._bare.popleft()
            self._bare_wanted = min(self._bare_wanted + 1, _MAX_BARE if self._warm else 0)
            self._short_at = time.monotonic()
            return self.launcher.fork()

    def take_sealed(self, plan: Plan, on_wait: OnWait) -> InitHandle | None:
        """One that is ready for a command, if there is one."""
        while True:
            with self._lock:
                self._drop_stale()
                if not ((stock := self._stocks.get(plan.key)) and stock.inits):
                    return None
                init = stock.inits.popleft()
                stock.used_at = time.monotonic()
                stock.least = min(stock.least, left := len(stock.inits))
            try:
                waited = not init.has_answered()
                init.await_sealed(on_wait)
                if waited and left + 1 < _ENOUGH_UNDER_WAY:
                    self._tasks.put(partial(self._stock_up, plan))
                if init.is_current(plan) and init.take_over_overlays(plan):
                    return init
            except BaseException as error:
                if isinstance(error, Stalled) or not isinstance(error, SandboxError):
                    self.retire(init)
                    raise
            self.retire(init)

    def retire(self, init: InitHandle, plan: Plan | None = None) -> None:
        """Ends a sandbox, and makes up the numbers. Does not wait."""
        self._tasks.put(partial(self._replace, init, plan))

    def drop_all(self) -> None:
        with self._lock:
            self._drop_all()

    def close(self) -> None:
        self._warm = self._bare_wanted = 0
        self._tasks.put(None)
        self._thread.join()
        self.drop_all()
        self.launcher.close()
        os.close(self._mountinfo)

    def _drop_stale(self) -> None:
        version = layout.system_version()
        if self._mounts.poll(0) or version != self._system_version:
            self._system_version = version
            self._drop_all()

    def _drop_all(self) -> None:
        # Those that are being sealed are as stale as the rest.
        self._generation += 1
        for inits in (self._bare, *(stock.inits for stock in self._stocks.values())):
            self._release(inits, len(inits))

    def _release(self, inits: deque[InitHandle], count: int) -> None:
        for _ in range(min(count, len(inits))):
            self.launcher.release(inits.pop())

    def _run(self) -> None:
        trim_at: float | None = None
        while True:
            with suppress(queue.Empty):
                wait = trim_at and max(trim_at - time.monotonic(), 0)
                if not (task := self._tasks.get(timeout=wait)):
                    return
                if self._tasks.empty():
                    time.sleep(_DELAY_SECONDS)
                # A sandbox that cannot be made now is made, or fails aloud, when it is asked for.
                with suppress(SandboxError, OSError):
                    task()
                trim_at = min(trim_at or math.inf, time.monotonic() + _TRIM_SECONDS)
            if trim_at and time.monotonic() >= trim_at:
                trim_at = self._trim()

    def _trim(self) -> float | None:
        """Says when there may be more to trim."""
        with self._lock:
            now, stocks, later = time.monotonic(), list(self._stocks.values()), []
            for stock in stocks:
                end = math.inf if stock is stocks[-1] else stock.used_at + _KEEP_SECONDS
                self._release(stock.inits, stock.least - self._warm if now < end else _MAX_SEALED)
                stock.least = len(stock.inits)
                if stock.least > self._warm:
                    later.append(now + _TRIM_SECONDS)
                elif stock.inits and end < math.inf:
                    later.append(end)
            if now >= self._short_at + _TRIM_SECONDS:
                self._bare_wanted = min(self._bare_wanted, 1)
                self._release(self._bare, len(self._bare) - self._bare_wanted)
            else:
                later.append(now + _TRIM_SECONDS)
            self._make_room()
            return min(later, default=None)

    def _replace(self, used: InitHandle, plan: Plan | None) -> None:
        try:
            if plan and plan.key:
                with suppress(Changed):
                    self._stock_up(plan)
                self._check_next(plan)
            with self._lock:
                self._drop_stale()
                while len(self._bare) < self._bare_wanted:
                    self._bare.append(self.launcher.fork())
        finally:
            self.launcher.release(used)

    def _stock_up(self, plan: Plan) -> None:
        with self._lock:
            self._drop_stale()
            stock = self._stocks[plan.key] = self._stocks.pop(plan.key, _Stock())
            stock.uses, stock.used_at = stock.uses + 1, time.monotonic()
            listeners, pins = len(plan.settings["listeners"]), len(plan.masks.pinned)
            stock.held = +Counter(listeners=listeners, pins=pins)
            generation, missing = self._generation, max(1, self._warm - len(stock.inits))
            self._make_room()
        for _ in range(missing if self._warm and stock.uses > 1 else 0):
            # Without the lock, since it opens the workspace's files, which can hang.
            init = self._seal_one(plan)
            with self._lock:
                stock.inits.append(init)
                self._release(stock.inits, int(generation != self._generation))
                self._make_room()

    def _check_next(self, plan: Plan) -> None:
        """Spares the next call the first check, which is the slowest, and the copying for git."""
        with self._lock:
            inits, generation = self._stocks[plan.key].inits, self._generation
            if not (inits and inits[0].has_answered()):
                return
            init = inits.popleft()
        current = False
        with suppress(SandboxError, OSError):
            init.await_sealed()
            if init.is_current(plan):
                init.copy_git_ahead(plan)
                current = True
        with self._lock:
            if current and generation == self._generation:
                inits.appendleft(init)
            else:
                self.launcher.release(init)

    def _seal_one(self, plan: Plan) -> InitHandle:
        init = self.launcher.fork(plan.spares_in)
        try:
            init.seal_ahead(plan)
        except (SandboxError, OSError):
            self.launcher.release(init)
            raise
        return init

    def _make_room(self) -> None:
        if len(self._stocks) > _MAX_PLANS:
            self._release(self._stocks.pop(next(iter(self._stocks))).inits, _MAX_SEALED)
        for stock in (stocks := list(self._stocks.values())):
            self._release(stock.inits, sum(len(each.inits) for each in stocks) - _MAX_SEALED)
            for kind, count in stock.held.items():
                excess = sum(len(each.inits) * each.held[kind] for each in stocks) - _MAX_HELD[kind]
                self._release(stock.inits, math.ceil(excess / count))
