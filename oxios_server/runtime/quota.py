"""Shares out something that a kernel has only so much of, so that no one token can take it all."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import partial

from oxios.errors import Unavailable
from oxios_server.core.caller import Caller

_RETRY_SECONDS = 1
# A tree with fewer than this may use the kernel's spare.
_FEW = 4


class Quota:
    """`per_tree` is for a minted token and all derived from it. The owner may pass `in_all`.

    `spare` is room beyond both, for those who are not flooding. A tree then has that many more, but
    no single token has, and each narrowing halves what a token and its descendants may use of it.
    So some is always left for their siblings.
    """

    def __init__(self, what: str, *, per_tree: int, in_all: int, spare: int = 0) -> None:
        self._what = what
        self.per_tree = per_tree
        self.in_all = in_all
        self._spare = spare
        self._lock = threading.Lock()
        self._emptied = threading.Condition(self._lock)
        self._taken: dict[str, int] = {}
        self.total = self._awaited = 0
        self._draining = False

    def take(self, caller: Caller, *, leaving: int = 0, awaited: bool = True) -> Callable[[], None]:
        """Returns what gives it back. The last `leaving` of the tree's are not this caller's."""
        tree, limits = caller.ids[0], self._limits(caller)
        with self._lock:
            if self._draining:
                raise Unavailable("the kernel is stopping")
            for key, limit in limits.items():
                if (held := self._taken.get(key, 0)) >= max(limit - leaving, 1):
                    raise self._full("this token's tree", held)
            room = self.in_all + (self._spare if self._taken.get(tree, 0) < _FEW else 0)
            if self.total >= room and not caller.grant.owner:
                raise self._full("this kernel", room)
            for key in limits:
                self._taken[key] = self._taken.get(key, 0) + 1
            self.total += 1
            self._awaited += awaited
        return partial(self._give_back, limits, awaited)

    def _limits(self, caller: Caller) -> dict[str, int]:
        if not self._spare:
            return {caller.ids[0]: self.per_tree}
        shared = {id: self.per_tree + (self._spare >> at) for at, id in enumerate(caller.ids)}
        return {**shared, f"{caller.id} itself": self.per_tree}

    def _full(self, who: str, held: int) -> Unavailable:
        return Unavailable(f"{who} already has {held} {self._what}", retry_after=_RETRY_SECONDS)

    def _give_back(self, keys: Iterable[str], awaited: bool) -> None:
        with self._lock:
            self.total -= 1
            self._awaited -= awaited
            for key in keys:
                if left := self._taken.pop(key) - 1:
                    self._taken[key] = left
            if self._draining:
                self._emptied.notify()

    def drain(self, seconds: float) -> bool:
        """Gives out no more, and says whether all that are `awaited` came back in time."""
        with self._lock:
            self._draining = True
            return self._emptied.wait_for(lambda: not self._awaited, seconds)
