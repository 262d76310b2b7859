"""The store in PostgreSQL."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from oxios.errors import Unavailable
from oxios_server.cluster.postgres.connections import Rows, Server, Session
from oxios_server.cluster.postgres.schema import STORE_LOCK
from oxios_server.core.store import Link, allowances
from oxios_server.core.store.sql import SqlStore


class _Current(threading.local):
    """The session that this thread holds."""

    session: Session

    def execute(self, query: str, values: Any = (), /) -> Rows:
        return self.session.execute(query, values)

    def executemany(self, query: str, rows: Iterable[Any], /) -> None:
        self.session.executemany(query, rows)


class PostgresStore(SqlStore):
    """A commit is as durable as the server is set to make it, and on disk at least if `sync`."""

    distant = True
    _db: _Current
    _SPENT = "CAST(json_object_agg(kind, amount) AS TEXT)"

    def __init__(
        self,
        server: Server,
        *,
        sync: bool = False,
        on_revoked: Callable[[str], object] = lambda link: None,
    ) -> None:
        self._db = _Current()
        self._on_revoked = on_revoked
        self._sync = sync
        self._writer, self._reader = server.session(), server.session()
        # For what stops work, which must not queue behind a long read.
        self._glance = server.session()
        # Runs that have ended, and whose slots may still be taken.
        self._owed: set[str] = set()

    @contextmanager
    def _using(self, held: AbstractContextManager[Session]) -> Iterator[None]:
        with held as self._db.session:
            yield

    def _reading(self) -> AbstractContextManager[None]:
        return self._using(self._reader.held())

    def _writing(self, *, sync: bool = False) -> AbstractContextManager[None]:
        return self._using(self._writer.writing(STORE_LOCK, sync=sync or self._sync))

    def has_set_budget(self, links: Sequence[Link], kind: str) -> bool:
        with self._glance.held() as db:
            return bool(allowances.on(db, links, kind))

    def revoke(self, link: str, record: str) -> None:
        super().revoke(link, record)
        self._on_revoked(link)

    def revoked_among(self, links: Collection[str]) -> set[str]:
        with self._using(self._glance.held()):
            return set(self._revoked(list(links)))

    def renewals(self, links: Collection[str]) -> dict[str, float]:
        with self._using(self._glance.held()):
            return self._renewals(links)

    def take_slot(self, links: Sequence[Link], run: str, kernel: str) -> None:
        try:
            super().take_slot(links, run, kernel)
        except Unavailable:
            # Only the answer to the commit may have been lost.
            self._owed.add(run)
            raise

    def free_slot(self, run: str) -> None:
        try:
            super().free_slot(run)
        except Unavailable:
            self._owed.add(run)

    def catch_up(self) -> None:
        """Frees the slots that could not be freed while the database was away."""
        if owed := self._owed.copy():
            with self._writing():
                query = "DELETE FROM slots WHERE run IN (SELECT value FROM json_each(?))"
                self._db.execute(query, (json.dumps(list(owed)),))
            self._owed -= owed

    def close(self) -> None:
        for session in (self._writer, self._reader, self._glance):
            session.close()
