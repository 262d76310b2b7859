"""The live browsers. Each belongs to exactly one token, so none lends another its cookies."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from oxios.errors import Unavailable
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.work import Work

if TYPE_CHECKING:
    from oxios_server.domains.browser.session import Session

# Narrowing is free, so one minted token could otherwise start browsers without end.
MAX_PER_TREE = 8
# Ended ones are kept a while, so that the next call can be told why.
_MAX_ENDED = 256
_POLL_SECONDS = 0.05


class Browsers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sessions: dict[tuple[str, ...], Session] = {}
        # The tokens whose browser is being started, each with what is set when that is over.
        self._starting: dict[tuple[str, ...], threading.Event] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        browsers = cls()
        core.peers.holders["browser"] = lambda caller, id: browsers.holds(caller)
        return browsers

    def last(self, caller: Caller) -> Session | None:
        """It may have ended."""
        return self._sessions.get(caller.ids)

    def holds(self, caller: Caller) -> bool:
        session = self.last(caller)
        return caller.ids in self._starting or (session is not None and not session.ending)

    def live(self, caller: Caller, start: Callable[[], Session], work: Work) -> Session:
        """Starting is slow, so it happens outside the lock. Only this token's calls wait for it."""
        while True:
            with self._lock:
                if (starting := self._starting.get(caller.ids)) is None:
                    old = self.last(caller)
                    if old and not old.ending:
                        return old
                    self._make_room(caller)
                    self._starting[caller.ids] = threading.Event()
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
                    self._sessions.pop(caller.ids, None)
                    self._sessions[caller.ids] = session
                self._starting.pop(caller.ids).set()

    def _make_room(self, caller: Caller) -> None:
        for ids in [ids for ids, each in self._sessions.items() if each.ending][:-_MAX_ENDED]:
            del self._sessions[ids]
        tree = [
            each
            for ids, each in self._sessions.items()
            if ids[0] == caller.ids[0] and not each.ending
        ]
        tree.sort(key=lambda each: each.used_at)
        why = f"this token and its kin had {MAX_PER_TREE} browsers open"
        starting = sum(ids[0] == caller.ids[0] for ids in self._starting)
        if len(tree) + starting >= MAX_PER_TREE and not any(each.retire(why) for each in tree):
            raise Unavailable(f"this token and its kin have {MAX_PER_TREE} browsers busy")
