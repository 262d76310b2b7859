"""Hosts that a token does not hold, and that someone above it may allow while its command waits.

An answer is the attendant's own authority, lent to one token for as long as the attendant stays.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from oxios._shared.hosts import join_host
from oxios._shared.scopes import KINDS
from oxios._shared.terms import restriction
from oxios.errors import InvalidRequest, OxiosError, PermissionDenied
from oxios_policies import ceiling
from oxios_server.core.account import Account
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.work import Stop, Work, wait_for

WAIT_SECONDS = 120
# Each question disturbs a person.
MAX_WAITING, MAX_QUESTIONS = 16, 256


class Attendant:
    """Any thread may call it."""

    def __init__(self, account: Account, id: str) -> None:
        self._account, self.id = account, id
        # Each is a place, and the name that led to it. None ends them.
        self.questions: queue.SimpleQueue[tuple[str, str] | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        # None until it is answered.
        self._answers: dict[str, bool | None] = {}
        # Each answer is recorded under the call that asked, where a report on that will find it.
        self._records: dict[str, Callable[..., None]] = {}
        self._users: set[Work] = set()
        self._gone = False

    def attends(self, caller: Caller) -> bool:
        return (
            caller.id == self.id and not caller.alias and self._account.caller.reaches(caller.ids)
        )

    def ask(self, asker: Account, work: Work, host: str, port: int, name: str) -> bool:
        """Waits for the answer. One that comes too late still holds for the next attempt."""
        if not self._holds(place := join_host(host, port)):
            return False
        with self._changed:
            if place not in self._answers:
                waiting = sum(answer is None for answer in self._answers.values())
                if waiting >= MAX_WAITING or len(self._answers) >= MAX_QUESTIONS:
                    return False
                self._records[place] = partial(asker.record, "net.answer", host=host, port=port)
                self._answers[place] = None
                self.questions.put((place, name))
            self._changed.wait_for(
                lambda: self._gone or self._answers[place] is not None, WAIT_SECONDS
            )
            if allowed := bool(self._answers[place]) and not self._gone:
                self._users = {work, *(each for each in self._users if not each.finished.is_set())}
            return allowed

    def answer(self, place: str, allow: bool) -> None:
        if self._answers.get(place, False) is not None:
            raise InvalidRequest(f"{place[:300]!r} does not wait for an answer")
        self._records[place](allowed=allow, answered_by=self._account.caller.id)
        with self._changed:
            self._answers[place] = allow
            self._changed.notify_all()

    def leave(self) -> None:
        """Returns once whatever has used an answer has stopped: its connections may be open."""
        with self._changed:
            self._gone = True
            self._changed.notify_all()
        for work in self._users:
            work.stop(Stop.CANCELLED)
        wait_for(self._users)

    def _holds(self, place: str) -> bool:
        grant = self._account.caller.grant
        if not grant.owner:
            return KINDS["net"].covers(grant.net, place)
        try:
            ceiling.check(restriction({"net": [place]}, 0))
        except OxiosError:
            return False
        return True


class Attendants:
    def __init__(self) -> None:
        self._present: list[Attendant] = []

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls()

    @contextmanager
    def attending(self, account: Account, id: str) -> Iterator[Attendant]:
        if account.caller.alias:
            raise PermissionDenied("what an alias lends cannot be passed on")
        self._present.append(attendant := Attendant(account, id))
        try:
            yield attendant
        finally:
            self._present.remove(attendant)
            attendant.leave()

    def of_caller(self, caller: Caller) -> Attendant | None:
        return next((each for each in list(self._present) if each.attends(caller)), None)
