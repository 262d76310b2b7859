"""The live browsers. Each belongs to exactly one token, so none lends another its cookies."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from oxios.errors import Unavailable
from oxios_server.authority.caller import Caller

if TYPE_CHECKING:
    from oxios_server.browser.session import Session

# Narrowing is free, so one minted token could otherwise start browsers without end.
MAX_PER_TREE = 8
# Ended ones are kept a while, so that the next call can be told why.
_MAX_ENDED = 256


class Browsers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sessions: dict[tuple[str, ...], Session] = {}

    def last(self, caller: Caller) -> Session | None:
        """It may have ended."""
        return self._sessions.get(caller.ids)

    def holds(self, caller: Caller) -> bool:
        session = self.last(caller)
        return session is not None and not session.ending

    def live(self, caller: Caller, start: Callable[[], Session]) -> Session:
        with self._lock:
            session = self.last(caller)
            if session is None or session.ending:
                if session:
                    # Its slot among the token's concurrent runs may be the only one.
                    session.wait()
                self._make_room(caller)
                self._sessions.pop(caller.ids, None)
                session = self._sessions[caller.ids] = start()
            return session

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
        if len(tree) >= MAX_PER_TREE and not any(each.retire(why) for each in tree):
            raise Unavailable(f"this token and its kin have {MAX_PER_TREE} browsers busy")
