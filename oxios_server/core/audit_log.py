"""A handle on the whole audit log."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from oxios.errors import Conflict, InvalidRequest, PermissionDenied
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.store import Record, Store, chain
from oxios_server.core.work import Stop, Work

_PAGE = 100


def _checkpoint(text: str) -> Record:
    try:
        return chain.read_checkpoint(text) if text else chain.START
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


@dataclass(frozen=True)
class AuditLog:
    _store: Store
    _account: Account
    _work: Work
    _draining: threading.Event

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        if not call.grant.owner:
            raise PermissionDenied("only the owner's credential may read the whole audit log")
        return cls(core.store, call.account, call.work, core.draining)

    def pages(self, after: int) -> Iterator[list[Record]]:
        while page := self._store.records(after, _PAGE):
            self._work.check()
            yield page
            after = page[-1].sequence

    def pause(self, seconds: float) -> None:
        """For a follower, which never ends by itself, and must not hold up a kernel that stops."""
        if self._draining.wait(seconds):
            raise Stop.SHUTDOWN.error
        self._work.check()

    def verify(self, checkpoint: str = "") -> chain.Verdict:
        records = itertools.chain.from_iterable(self.pages(0))
        return chain.verify(records, _checkpoint(checkpoint), self._store.log_start())

    def trim(self, checkpoint: str) -> None:
        record = self._account.body("trim", through=checkpoint)
        if not self._store.trim(_checkpoint(checkpoint), record):
            raise Conflict("no record in the log has that checkpoint")
