"""A handle on the whole audit log."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from oxios.errors import Conflict, InvalidRequest
from oxios_server.authority.account import Account
from oxios_server.authority.work import Work
from oxios_server.store import Record, Store, chain

_PAGE = 100


def _checkpoint(text: str) -> Record:
    try:
        return chain.read_checkpoint(text) if text else chain.START
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


@dataclass(frozen=True)
class LogBook:
    _store: Store
    _account: Account
    _work: Work

    def pages(self, after: int) -> Iterator[list[Record]]:
        while page := self._store.records(after, _PAGE):
            self._work.check()
            yield page
            after = page[-1].sequence

    def verify(self, checkpoint: str = "") -> chain.Verdict:
        records = itertools.chain.from_iterable(self.pages(0))
        return chain.verify(records, _checkpoint(checkpoint), self._store.log_start())

    def trim(self, checkpoint: str) -> None:
        record = self._account.body("trim", through=checkpoint)
        if not self._store.trim(_checkpoint(checkpoint), record):
            raise Conflict("no record in the log has that checkpoint")
