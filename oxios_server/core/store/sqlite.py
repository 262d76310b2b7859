"""The store in SQLite. Write-ahead logging lets the kernels of one home share it."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from oxios.errors import Unavailable
from oxios_server.core.home import HomeFull, StateLost, has_room
from oxios_server.core.store import Link, allowances, chain, migrations
from oxios_server.core.store.sql import SqlStore

_APPEND = """INSERT INTO audit SELECT ?, ?, ?
    WHERE (SELECT hash FROM audit ORDER BY sequence DESC LIMIT 1) = ?"""


def _open(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, 10, isolation_level=None, check_same_thread=False)


def is_damage(error: BaseException) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    if name == "SQLITE_ERROR":
        return str(error).startswith(("no such", "unsupported file format"))
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR_SHORT_READ"))


def unusable(path: Path, error: BaseException) -> Unavailable:
    """SQLite does not always say that the disk is full, as when it is the inodes that are gone."""
    name = getattr(error, "sqlite_errorname", "")
    vague = name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
    if name == "SQLITE_FULL" or (vague and not has_room(path.parent)):
        return HomeFull(path)
    return Unavailable(f"{path} cannot be used: {error}")


class SqliteStore(SqlStore):
    """A commit survives a crash of the process. With `sync` it survives a power cut too, as
    revocations always do."""

    distant = False
    _db: sqlite3.Connection
    _SPENT = "json_group_object(kind, amount)"

    def __init__(self, path: Path, *, sync: bool = False, create: bool = True) -> None:
        """Without `create`, a file that is missing or empty is one that has been lost."""
        self._path = path
        self._lock, self._glance_lock = threading.Lock(), threading.Lock()
        self._usual_sync = "FULL" if sync else "NORMAL"
        self._closed = False
        self._connect(create)

    def _connect(self, create: bool) -> None:
        path = self._path
        # Not os.open: closing any descriptor of the file would drop this process's locks on it.
        if create and not path.exists():
            os.mknod(path, 0o600)
        # Before SQLite sees it, since it would delete the -wal file of an empty database.
        if not (create or (path.is_file() and path.stat().st_size)):
            state = "is empty" if path.exists() else "is missing"
            raise StateLost(f"{path} {state}, so revoked tokens could work again")
        try:
            with ExitStack() as opened:
                db = opened.enter_context(closing(_open(path)))
                [(version,)] = db.execute("PRAGMA user_version")
                if not (version or create):
                    raise StateLost(f"{path} is not a store of oxios")
                db.execute("PRAGMA journal_mode = WAL")
                db.execute(f"PRAGMA synchronous = {self._usual_sync}")
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    migrations.migrate(db, migrations.MIGRATIONS)
                # For the thread that enforces limits, which must not queue behind writers.
                self._db, self._glance = db, _open(path)
                opened.pop_all()
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def reopen(self) -> None:
        with self._lock, self._glance_lock:
            self._glance.close()
            self._db.close()
            self._latest, self._unindexed = chain.START, 0
            self._connect(create=False)

    def forget_cache(self) -> None:
        with self._reading():
            self._db.execute("PRAGMA shrink_memory")

    def identity(self) -> str:
        """Empty until a home has taken it up."""
        with self._reading():
            return str(self._one("SELECT id FROM home") or "")

    def identify(self, id: str) -> str:
        with _Transaction(self, sync=True):
            self._db.execute("UPDATE home SET id = ?", (id,))
        return id

    def check_whole(self) -> None:
        """Reads every page. Raises StateLost."""
        with self._reading():
            if (verdict := self._one("PRAGMA integrity_check(1)")) != "ok":
                raise StateLost(f"{self._path} is damaged ({' '.join(verdict.split())})")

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
        if is_damage(error):
            return StateLost(f"{self._path} is damaged ({error})")
        return unusable(self._path, error)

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
        self._closed = True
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
