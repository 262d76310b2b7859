"""How many calls may be in progress, and when each goes on. None of it grants anything."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from oxios_server.core.caller import Caller
from oxios_server.core.work import Work
from oxios_server.runtime.arrivals import Arrivals
from oxios_server.runtime.quota import Quota
from oxios_server.runtime.turns import Turns

# Each call holds a thread. The quotas and the paced refusals add up to fewer, so that the owner
# can always be heard.
THREADS = 2048
CALLS_PER_TOKEN = 256
_NEVER_QUEUED = ("tokens.revoke", "tokens.rotate")
# These last for as long as their client likes, so a kernel that is stopping does not wait for them.
_ENDLESS = ("files.watch", "ports.watch", "model.serve")
# Past this many, the interpreter is the limit and not the cores.
_MOST_TURNS = 8
# A refusal pauses for longer with each other one that is pausing.
_LEAST_PAUSE_SECONDS, _PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS = 0.0005, 0.01, 1
_MOST_PAUSED = 512


class Scheduler:
    def __init__(self) -> None:
        self.calls = Quota("calls in progress", per_tree=CALLS_PER_TOKEN, in_all=768, spare=64)
        # Apart, so that a token that has used up its calls can still be revoked by its parent.
        self._free_calls = Quota("calls on tokens in progress", per_tree=64, in_all=192, spare=16)
        size = min(len(os.sched_getaffinity(0)) + 1, _MOST_TURNS)
        self._turns = Turns(size, shared=max(size - 2, 1))
        self.arrivals = Arrivals(self._turns.paused)
        self._lock = threading.Lock()
        self._paused = 0

    def count(self, tool: str, caller: Caller, *, free: bool) -> Callable[[], None]:
        if free:
            # One is left for each token above, so none can keep those from revoking it.
            give_back = self._free_calls.take(caller, leaving=len(caller.links) - 1)
        else:
            give_back = self.calls.take(caller, awaited=tool not in _ENDLESS)
        ended = self.arrivals.add()

        def count_out() -> None:
            give_back()
            ended.set()

        return count_out

    def turn(self, tool: str, work: Work) -> AbstractContextManager[None]:
        if tool in _NEVER_QUEUED:
            return nullcontext()
        return self._turns.take(work.caller.ids, work, self.arrivals.queued)

    def busy(self) -> AbstractContextManager[None]:
        return self._turns.kept()

    def pace_refusal(self) -> None:
        """A refusal takes no turn, so a caller that tried again at once would fill the kernel."""
        with self._lock:
            if (others := self._paused) >= _MOST_PAUSED:
                return
            self._paused += 1
        time.sleep(min(_LEAST_PAUSE_SECONDS + others * _PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS))
        with self._lock:
            self._paused -= 1
