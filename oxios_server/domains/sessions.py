"""Live sessions, such as browsers. Each belongs to one token, so none lends another its powers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from oxios.errors import Unavailable
from oxios_server.core.caller import Caller
from oxios_server.core.work import Work

# Ended ones are kept a while, so that the next call can be told why.
_MAX_ENDED = 256
_POLL_SECONDS = 0.05
# A token's link ids, and the name of one of its sessions.
_Key = tuple[tuple[str, ...], str]


class Session(Protocol):
    used_at: float

    @property
    def ending(self) -> object:
        """True once it has ended, or has been told to."""

    def retire(self, why: str) -> bool:
        """Ends it, unless it is in use."""

    def wait(self) -> None:
        """Returns once it has ended."""


S = TypeVar("S", bound=Session)


class SessionPool(Generic[S]):
    """Narrowing is free, so `per_tree` bounds a minted token together with all derived from it."""

    def __init__(self, what: str, per_tree: int) -> None:
        self._what = what
        self._per_tree = per_tree
        self._lock = threading.Lock()
        self._sessions: dict[_Key, S] = {}
        # Those being started, each with what is set when that is over.
        self._starting: dict[_Key, threading.Event] = {}

    def last(self, caller: Caller, name: str = "") -> S | None:
        """It may have ended."""
        return self._sessions.get((caller.ids, name))

    def holds(self, caller: Caller, name: str = "") -> bool:
        session = self.last(caller, name)
        return (caller.ids, name) in self._starting or (session is not None and not session.ending)

    def live(self, caller: Caller, start: Callable[[], S], work: Work, name: str = "") -> S:
        """Starting is slow, so it happens outside the lock. Only this token's calls wait for it."""
        key = caller.ids, name
        while True:
            with self._lock:
                if (starting := self._starting.get(key)) is None:
                    old = self._sessions.get(key)
                    if old and not old.ending:
                        return old
                    self._make_room(caller.ids[0])
                    self._starting[key] = threading.Event()
                    break
            while not starting.wait(_POLL_SECONDS):
                work.check()
        session = None
        try:
            if old:
                # Its slot among the token's concurrent runs may be the only one.
                old.wait()
            return (session := start())
        finally:
            with self._lock:
                if session:
                    self._sessions.pop(key, None)
                    self._sessions[key] = session
                self._starting.pop(key).set()

    def _make_room(self, root: str) -> None:
        for key in [key for key, each in self._sessions.items() if each.ending][:-_MAX_ENDED]:
            del self._sessions[key]
        kin = (each for (ids, _), each in self._sessions.items() if ids[0] == root)
        tree = sorted((each for each in kin if not each.ending), key=lambda each: each.used_at)
        full = len(tree) + sum(ids[0] == root for ids, _ in self._starting) >= self._per_tree
        most = f"{self._per_tree} {self._what}"
        if full and not any(
            each.retire(f"this token and its kin had {most} open") for each in tree
        ):
            raise Unavailable(f"this token and its kin have {most} busy")


def until_over(requests: Iterator[object], work: Work, *also: threading.Event) -> threading.Event:
    """For a stream that only holds something open. Set once its requests end, or it is stopped."""
    over = threading.Event()

    def end(*_: object) -> None:
        for event in (over, *also):
            event.set()

    def listen() -> None:
        with suppress(Exception):
            for _ in requests:
                pass
        end()

    work.on_stop(end)
    threading.Thread(target=listen, name="oxios-requests", daemon=True).start()
    return over
