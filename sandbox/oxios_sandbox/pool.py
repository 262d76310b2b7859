"""Sandboxes made ahead of need. Each is used once, and only if it is as good as a new one.

A bare one has its namespaces and the system's folders. Once a recipe has been used twice, a stock
is sealed with it ahead. Both sorts grow in number whenever a call finds too few, and shrink when
some go unused.
"""

from __future__ import annotations

import math
import os
import queue
import select
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from oxios_sandbox import layout
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.launcher import Launcher, Stalled
from oxios_sandbox.planner import Recipe
from oxios_sandbox.shell import Late, Shell

_MAX_SEALED = 16
_MAX_RECIPES = 16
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
    shells: deque[Shell] = field(default_factory=deque)
    # The fewest that were waiting since the last trim.
    least: int = 0
    uses: int = 0
    used_at: float = 0


class Pool:
    """An idle stock has `warm` sandboxes. With 0, none at all is made ahead."""

    def __init__(self, launcher: Launcher, warm: int) -> None:
        self.launcher = launcher
        self._warm = warm
        self._lock = threading.Lock()
        self._bare: deque[Shell] = deque()
        # How many bare ones to keep, and when a call last found none.
        self._bare_wanted, self._short_at = min(warm, 1), 0.0
        # By recipe's key, the one used longest ago first.
        self._stocks: dict[str, _Stock] = {}
        self._chores: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        # Linux signals here when anything is mounted or unmounted.
        self._mountinfo = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._mounts = select.poll()
        self._mounts.register(self._mountinfo, select.POLLPRI)
        self._system_version = layout.system_version()
        self._era = 0
        self._keeper = threading.Thread(target=self._keep, name="oxios-pool", daemon=True)
        self._keeper.start()

    def take_bare(self) -> Shell:
        with self._lock:
            self._drop_stale()
            if self._bare:
                return self._bare.popleft()
            self._bare_wanted = min(self._bare_wanted + 1, _MAX_BARE if self._warm else 0)
            self._short_at = time.monotonic()
            return self.launcher.order()

    def take_sealed(self, recipe: Recipe, late: Late) -> Shell | None:
        """One that is ready for a command, if there is one."""
        while True:
            with self._lock:
                self._drop_stale()
                if not ((stock := self._stocks.get(recipe.key)) and stock.shells):
                    return None
                shell = stock.shells.popleft()
                stock.used_at = time.monotonic()
                stock.least = min(stock.least, left := len(stock.shells))
            try:
                if not shell.await_sealed(late) and left + 1 < _ENOUGH_UNDER_WAY:
                    self._chores.put(partial(self._stock_up, recipe))
                if shell.is_current(recipe.plan):
                    return shell
            except BaseException as error:
                if isinstance(error, Stalled) or not isinstance(error, SandboxError):
                    self.retire(shell)
                    raise
            self.retire(shell)

    def get_ready(self, recipe: Recipe) -> None:
        """For while a command starts, when its caller has nothing else to wait for."""
        with self._lock:
            if (stock := self._stocks.get(recipe.key)) and stock.shells:
                try:
                    stock.shells[0].get_ready()
                except (SandboxError, OSError):
                    self.retire(stock.shells.popleft())

    def retire(self, shell: Shell, recipe: Recipe | None = None) -> None:
        """Ends a sandbox, and makes up the numbers. Does not wait."""
        self._chores.put(partial(self._replace, shell, recipe))

    def drop_all(self) -> None:
        with self._lock:
            self._drop_all()

    def close(self) -> None:
        self._warm = self._bare_wanted = 0
        self._chores.put(None)
        self._keeper.join()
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
        self._era += 1
        for shells in (self._bare, *(stock.shells for stock in self._stocks.values())):
            self._release(shells, len(shells))

    def _release(self, shells: deque[Shell], count: int) -> None:
        for _ in range(min(count, len(shells))):
            self.launcher.release(shells.pop())

    def _keep(self) -> None:
        trim_at: float | None = None
        while True:
            with suppress(queue.Empty):
                wait = trim_at and max(trim_at - time.monotonic(), 0)
                if not (chore := self._chores.get(timeout=wait)):
                    return
                if self._chores.empty():
                    time.sleep(_DELAY_SECONDS)
                # A sandbox that cannot be made now is made, or fails aloud, when it is asked for.
                with suppress(SandboxError, OSError):
                    chore()
                trim_at = min(trim_at or math.inf, time.monotonic() + _TRIM_SECONDS)
            if trim_at and time.monotonic() >= trim_at:
                trim_at = self._trim()

    def _trim(self) -> float | None:
        """Says when there may be more to trim."""
        with self._lock:
            now, stocks, later = time.monotonic(), list(self._stocks.values()), []
            for stock in stocks:
                end = math.inf if stock is stocks[-1] else stock.used_at + _KEEP_SECONDS
                self._release(stock.shells, stock.least - self._warm if now < end else _MAX_SEALED)
                stock.least = len(stock.shells)
                if stock.least > self._warm:
                    later.append(now + _TRIM_SECONDS)
                elif stock.shells and end < math.inf:
                    later.append(end)
            if now >= self._short_at + _TRIM_SECONDS:
                self._bare_wanted = min(self._bare_wanted, 1)
                self._release(self._bare, len(self._bare) - self._bare_wanted)
            else:
                later.append(now + _TRIM_SECONDS)
            self._make_room()
            return min(later, default=None)

    def _replace(self, used: Shell, recipe: Recipe | None) -> None:
        try:
            if recipe and recipe.key:
                self._stock_up(recipe)
            with self._lock:
                self._drop_stale()
                while len(self._bare) < self._bare_wanted:
                    self._bare.append(self.launcher.order())
        finally:
            self.launcher.release(used)

    def _stock_up(self, recipe: Recipe) -> None:
        with self._lock:
            self._drop_stale()
            stock = self._stocks[recipe.key] = self._stocks.pop(recipe.key, _Stock())
            stock.uses, stock.used_at = stock.uses + 1, time.monotonic()
            era, missing = self._era, max(1, self._warm - len(stock.shells))
            self._make_room()
        for _ in range(missing if self._warm and stock.uses > 1 else 0):
            # Without the lock, since it opens the workspace's files, which can hang.
            shell = self._seal_one(recipe)
            with self._lock:
                stock.shells.append(shell)
                self._release(stock.shells, int(era != self._era))
                self._make_room()

    def _seal_one(self, recipe: Recipe) -> Shell:
        shell = self.launcher.order()
        try:
            shell.seal_ahead(recipe)
        except OSError:
            self.launcher.release(shell)
            raise
        return shell

    def _make_room(self) -> None:
        if len(self._stocks) > _MAX_RECIPES:
            self._release(self._stocks.pop(next(iter(self._stocks))).shells, _MAX_SEALED)
        for stock in (stocks := list(self._stocks.values())):
            self._release(stock.shells, sum(len(each.shells) for each in stocks) - _MAX_SEALED)
