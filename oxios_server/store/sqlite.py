"""The store in SQLite. Write-ahead logging lets the kernels of one home share it."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from oxios.errors import Unavailable
from oxios_server.store import Link, allowances, migrations
from oxios_server.store.sql import SqlStore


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
                raise Unavailable(f"the store {self._path} cannot be used: {error}") from None

    @contextmanager
    def _writing(self, *, sync: bool = False) -> Iterator[None]:
        with self._reading():
            if sync:
                self._db.execute("PRAGMA synchronous = FULL")
            try:
                self._db.execute("BEGIN IMMEDIATE")
                yield
                self._db.execute("COMMIT")
            finally:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")
                if sync:
                    self._db.execute(f"PRAGMA synchronous = {self._usual_sync}")

    def has_set_budget(self, links: Sequence[Link], kind: str) -> bool:
        with self._reading(self._glance_lock):
            return bool(allowances.on(self._glance, links, kind))

    def close(self) -> None:
        with self._reading(self._glance_lock):
            self._glance.close()
        with self._reading():
            self._db.close()
