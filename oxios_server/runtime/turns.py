"""Lets a few calls work at a time, and chooses the next by fair share down the tree of links.

At each link, the branch that holds the fewest turns goes first, and then the one that has waited
longest. So a flood queues behind itself, however many tokens it is spread over.

A turn is only a place in this order, and guards nothing. It lapses when its thread is found to be
waiting, and after a while in any case, and the call then goes on without it. So a call may wait
for anything, even for a later call, and no handler has to say that it is about to.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from oxios_server.core.work import Work

# A thread that has used no CPU from one look to the next, and wants none, is waiting.
_LOOK_SECONDS = 0.005
# How long a turn lasts at most, and how long while it is kept.
_LONGEST_SECONDS, _LONGEST_KEPT_SECONDS = 0.25, 2
# A token that has gone ahead of a queue is expected back for this long, as an agent would be.
_EXPECTED_SECONDS = 60
# Meanwhile, another token's turn counts against the queue's smaller share for only this long.
_BRIEF_SECONDS = 0.02
Around = Callable[[], AbstractContextManager[None]]


@dataclass(eq=False)
class _Branch:
    """A link with all that is narrowed from it. A link's own calls are one more branch of it."""

    # When it appeared, or was last given a turn.
    served: int
    calls: int = 0
    holding: int = 0
    waiting: int = 0
    branches: dict[str, _Branch] = field(default_factory=dict)
    queue: list[_Call] = field(default_factory=list)


@dataclass(eq=False)
class _Call:
    names: tuple[str, ...]
    # From the root, with one more for each name.
    path: list[_Branch]
    # Its thread's CPU clock, and the last reading.
    clock: int
    cpu: int = -1
    thread: int = field(default_factory=threading.get_native_id)
    wake: threading.Event = field(default_factory=threading.Event)
    # When it last got a turn.
    since: float = 0
    kept: bool = False
    paused: bool = False
    # It was first in line when it came, and its token had no turn.
    ahead: bool = False


class _Current(threading.local):
    call: _Call | None = None


class Turns:
    """`size` calls have one at a time. As many again may go ahead of a queue without waiting.

    While tokens do go ahead, the queue gets only `shared` turns, which leaves them a core.
    """

    def __init__(self, size: int, shared: int) -> None:
        self._size, self._shared, self._shared_until = size, shared, 0.0
        self._lock = threading.Lock()
        self._order = itertools.count()
        self._root = _Branch(0)
        self._holders: set[_Call] = set()
        self._current = _Current()
        self._watching = False

    @property
    def waiting(self) -> int:
        return self._root.waiting

    @contextmanager
    def take(
        self, links: Sequence[str], work: Work, queued: Around = nullcontext
    ) -> Iterator[None]:
        """Waits for one, inside `queued`. Raises if the work is stopped first."""
        # A guest's call may come on the thread of the call that started the guest.
        outer = self._current.call
        with self._lock:
            if outer:
                self._release(outer)
            call = self._current.call = self._join(links)
        try:
            if not call.since:
                work.on_stop(lambda why: call.wake.set())
                self._watch()
                with queued():
                    call.wake.wait()
                work.check()
            yield
        finally:
            if self._current.call is call:
                self._current.call = outer
            with self._lock:
                self._leave(call)
                self._hand_out()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """For a wait on work that is done for this thread's call, as by the store or a launcher.

        A turn that has lapsed is taken back, so that no more are handed out on top of that work.
        """
        with self._lock:
            if (call := self._current.call) and call.path:
                call.kept = True
                self._hold(call)
        try:
            yield
        finally:
            if call:
                call.kept = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a pause in this thread's work. If its turn lapsed, a flood would all run at once."""
        if call := self._current.call:
            call.paused = True
        try:
            yield
        finally:
            if call:
                call.paused, call.cpu = False, -1

    def _join(self, links: Sequence[str]) -> _Call:
        call = _Call((*links, ""), [self._root], time.pthread_getcpuclockid(threading.get_ident()))
        for name in call.names:
            branches = call.path[-1].branches
            branches[name] = branches.get(name) or _Branch(next(self._order))
            call.path.append(branches[name])
        for branch in call.path:
            branch.calls, branch.waiting = branch.calls + 1, branch.waiting + 1
        call.path[-1].queue.append(call)
        # Or it would wait for the end of one of the flood's calls, however heavy those are.
        call.ahead = not call.path[-1].holding and self._next() is call
        if call.ahead and self._root.waiting > 1:
            self._shared_until = time.monotonic() + _EXPECTED_SECONDS
        self._hand_out()
        return call

    def _leave(self, call: _Call) -> None:
        self._release(call) if call.since else self._unqueue(call)
        for name, (parent, branch) in zip(call.names, itertools.pairwise(call.path), strict=True):
            branch.calls -= 1
            if not branch.calls:
                del parent.branches[name]
        self._root.calls -= 1
        call.path = []

    def _next(self) -> _Call:
        branch = self._root
        while not branch.queue:
            waiting = (each for each in branch.branches.values() if each.waiting)
            branch = min(waiting, key=lambda each: (each.holding, each.served))
        return branch.queue[0]

    def _hand_out(self) -> None:
        while self._root.waiting and self._has_room(call := self._next()):
            self._unqueue(call)
            self._hold(call)
            call.wake.set()

    def _has_room(self, call: _Call) -> bool:
        if call.ahead:
            # One is left at each fork above, or a flood of many tokens could take them all.
            left = sum(bool(branch.holding) for branch in call.path[1:])
            return self._root.holding < max(2 * self._size - left, self._size + 1)
        if self._root.holding >= self._size:
            return False
        if (now := time.monotonic()) >= self._shared_until:
            return True
        # Or one token's heavy calls would leave every other token's queue a few turns a second.
        others = (each for each in self._holders if each.names != call.names)
        heavy = sum(now - each.since >= _BRIEF_SECONDS for each in others)
        return self._root.holding - heavy < self._shared

    def _unqueue(self, call: _Call) -> None:
        call.path[-1].queue.remove(call)
        for branch in call.path:
            branch.waiting -= 1

    def _hold(self, call: _Call) -> None:
        if call not in self._holders:
            self._holders.add(call)
            call.since, call.cpu, served = time.monotonic(), -1, next(self._order)
            for branch in call.path:
                branch.holding, branch.served = branch.holding + 1, served

    def _release(self, call: _Call) -> None:
        if call in self._holders:
            self._holders.remove(call)
            for branch in call.path:
                branch.holding -= 1

    def _watch(self) -> None:
        """Only while there is a queue, so that an idle kernel does nothing."""
        with self._lock:
            if not self._watching:
                threading.Thread(target=self._look, name="oxios-turns", daemon=True).start()
                self._watching = True

    def _look(self) -> None:
        while True:
            with self._lock:
                holders = [*self._holders]
            lapsed = [(call, call.kept) for call in holders if _has_lapsed(call)]
            with self._lock:
                for call, kept in lapsed:
                    if call.kept == kept:
                        self._release(call)
                self._hand_out()
                if not self._root.waiting:
                    self._watching = False
                    return
            time.sleep(_LOOK_SECONDS)


def _has_lapsed(call: _Call) -> bool:
    held = time.monotonic() - call.since
    if call.kept:
        return held > _LONGEST_KEPT_SECONDS
    try:
        before, call.cpu = call.cpu, time.clock_gettime_ns(call.clock)
        is_idle = call.cpu == before and not (call.paused or _wants_a_core(call.thread))
        return held > _LONGEST_SECONDS or is_idle
    except OSError:
        return True  # Its thread has ended.


def _wants_a_core(thread: int) -> bool:
    """On a busy host, more turns would be handed out just when there is least room for them."""
    with open(f"/proc/self/task/{thread}/stat", "rb", buffering=0) as stat:
        return stat.read(512).rpartition(b") ")[2].startswith(b"R")
