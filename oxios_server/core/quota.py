"""Shares out something that a kernel has only so much of, so that no one token can take it all."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial

from oxios.errors import Unavailable
from oxios_server.core.caller import Caller


class Quota:
    """`per_tree` is for a minted token and all derived from it. The owner may pass `in_all`."""

    def __init__(self, what: str, *, per_tree: int, in_all: int) -> None:
        self._what = what
        self.per_tree = per_tree
        self.in_all = in_all
        self._lock = threading.Lock()
        self._emptied = threading.Condition(self._lock)
        self._taken: dict[str, int] = {}
        self.total = 0
        self._draining = False

    def take(self, caller: Caller, *, leaving: int = 0) -> Callable[[], None]:
        """Returns what gives it back. The last `leaving` of the tree's are not this caller's."""
        tree = caller.links[0].id
        with self._lock:
            if self._draining:
                raise Unavailable("the kernel is stopping")
            if (held := self._taken.get(tree, 0)) >= max(self.per_tree - leaving, 1):
                raise Unavailable(f"this token's tree already has {held} {self._what}")
            if self.total >= self.in_all and not caller.grant.owner:
                raise Unavailable(f"this kernel already has {self.in_all} {self._what}")
            self._taken[tree] = held + 1
            self.total += 1
        return partial(self._give_back, tree)

    def _give_back(self, tree: str) -> None:
        with self._lock:
            self.total -= 1
            if left := self._taken.pop(tree) - 1:
                self._taken[tree] = left
            if self._draining:
                self._emptied.notify()

    def drain(self, seconds: float) -> bool:
        """Gives out no more, and says whether all came back in time."""
        with self._lock:
            self._draining = True
            return self._emptied.wait_for(lambda: not self.total, seconds)
