"""The store in SQLite. Write-ahead logging lets the kernels of one home share it."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from oxios.errors import Unavailable
from oxios_server.store import Link, allowances, chain, migrations
from oxios_server.store.sql import SqlStore

_APPEND = """INSERT INTO audit SELECT ?, ?, ?
    WHERE (SELECT hash FROM audit ORDER BY sequence DESC LIMIT 1) = ?"""


class SqliteStore(SqlStore):
    """A commit survives a crash of the process. With `sync` it survives a power cut too, as
    revocations always do."""

    distant = False
    _db: sqlite3.Connection
    _SPENT = "json_group_object(kind, amount)"

    def __init__(self, path: Path, *, sync: bool = False) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._usual_sync = "FULL" if sync else "NORMAL"
        # Not os.open: closing any descriptor of the file would drop this process's locks on it.
        if not path.exists():
            os.mknod(path, 0o600)
        with self._reading():
            self._db = sqlite3.connect(path, 10, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute(f"PRAGMA synchronous = {self._usual_sync}")
        with self._writing():
            migrations.migrate(self._db, migrations.MIGRATIONS)
        # For the thread that enforces limits, which must not queue behind writers.
        self._glance_lock = threading.Lock()
        with self._reading():
            self._glance = sqlite3.connect(path, 10, isolation_level=None, check_same_thread=False)

    @contextmanager
    def _reading(self, lock: threading.Lock | None = None) -> Iterator[None]:
        with lock or self._lock:
            try:
                yield
            except sqlite3.Error as error:
                raise self._unusable(error) from None

    def _writing(self, *, sync: bool = False) -> AbstractContextManager[object]:
        return _Transaction(self, sync)

    def _unusable(self, error: BaseException) -> Unavailable:
        return Unavailable(f"the store {self._path} cannot be used: {error}")

    def append(self, record: str) -> None:
        # One statement, if no other kernel has written since this one did.
        with self._lock:
            last, new = self._latest, chain.following(self._latest, record)
            try:
                if self._db.execute(_APPEND, (new.sequence, record, new.hash, last.hash)).rowcount:
                    self._latest = new
                    return
            except sqlite3.Error as error:
                raise self._unusable(error) from None
        super().append(record)

    def has_set_budget(self, links: Sequence[Link], kind: str) -> bool:
        with self._reading(self._glance_lock):
            return bool(allowances.on(self._glance, links, kind))

    def close(self) -> None:
        with self._reading(self._glance_lock):
            self._glance.close()
        with self._reading():
            self._db.close()


class _Transaction:
    """Written out, since every call pays for it and a generator costs more."""

    def __init__(self, store: SqliteStore, sync: bool) -> None:
        self._store, self._sync = store, sync

    def __enter__(self) -> None:
        self._store._lock.acquire()
        try:
            if self._sync:
                self._store._db.execute("PRAGMA synchronous = FULL")
            self._store._db.execute("BEGIN IMMEDIATE")
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        store, db = self._store, self._store._db
        try:
            try:
                if failure is None:
                    db.execute("COMMIT")
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")
                if self._sync:
                    db.execute(f"PRAGMA synchronous = {store._usual_sync}")
        except sqlite3.Error as error:
            failure = error
        finally:
            store._lock.release()
        if isinstance(failure, sqlite3.Error):
            raise store._unusable(failure) from None
