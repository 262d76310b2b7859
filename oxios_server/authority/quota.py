"""Shares out something that a kernel has only so much of, so that no one token can take it all."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable

from oxios.errors import Unavailable
from oxios_server.authority.caller import Caller


class Quota:
    """`per_tree` is for a minted token and all derived from it. The owner may pass `in_all`."""

    def __init__(self, what: str, *, per_tree: int, in_all: int) -> None:
        self._what = what
        self._per_tree = per_tree
        self._in_all = in_all
        self._changed = threading.Condition()
        self._taken: Counter[str] = Counter()
        self._draining = False

    def take(self, caller: Caller) -> Callable[[], None]:
        """Returns what gives it back."""
        one = Counter(caller.ids[:1])
        with self._changed:
            if self._draining:
                raise Unavailable("the kernel is stopping")
            if self._taken[caller.ids[0]] >= self._per_tree:
                raise Unavailable(f"this token's tree already has {self._per_tree} {self._what}")
            if self._taken.total() >= self._in_all and not caller.grant.owner:
                raise Unavailable(f"this kernel already has {self._in_all} {self._what}")
            self._taken += one

        def give_back() -> None:
            with self._changed:
                self._taken -= one
                self._changed.notify()

        return give_back

    def drain(self, seconds: float) -> bool:
        """Gives out no more, and says whether all came back in time."""
        with self._changed:
            self._draining = True
            return self._changed.wait_for(lambda: not self._taken, seconds)
