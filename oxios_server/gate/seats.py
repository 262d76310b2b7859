"""Bounds the calls in progress, since each holds a thread.

The bounds are below the server's threads, so the owner can always be heard. Calls on one's own
token have seats apart, so a token that has used up its others can still be revoked by its parent.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable

from oxios.errors import Unavailable
from oxios_server.authority.caller import Caller

THREADS = 1024
MAX_IN_ALL = 896
# For a minted token and all derived from it.
MAX_PER_TREE = 256


class Seats:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken: Counter[tuple[str, bool]] = Counter()

    def take(self, caller: Caller, *, free: bool) -> Callable[[], None]:
        """Returns what gives the seat back."""
        seat = Counter([(caller.ids[0], free)])
        with self._lock:
            if self._taken[caller.ids[0], free] >= MAX_PER_TREE:
                raise Unavailable(f"this token's tree already has {MAX_PER_TREE} calls in progress")
            if self._taken.total() >= MAX_IN_ALL and not caller.grant.owner:
                raise Unavailable(f"this kernel already has {MAX_IN_ALL} calls in progress")
            self._taken += seat

        def give_back() -> None:
            with self._lock:
                self._taken -= seat

        return give_back
