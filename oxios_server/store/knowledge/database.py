"""The SQLite file of spaces, memories and personas.

It is apart from the links and the audit log, so that no search or merge holds up the admission of
calls. It is opened at its first use.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from oxios.errors import BudgetExceeded, Unavailable
from oxios_server.home import Home
from oxios_server.store.knowledge import Capacity
from oxios_server.store.migrations import migrate

# Entry N takes the file from version N to N + 1. Released entries never change.
_MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE spaces (
            key INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, description TEXT NOT NULL,
            created REAL NOT NULL, archived INTEGER NOT NULL DEFAULT 0,
            memories INTEGER NOT NULL DEFAULT 0, length INTEGER NOT NULL DEFAULT 0,
            last_number INTEGER NOT NULL DEFAULT 0)""",
        """CREATE TABLE memories (
            place INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, type TEXT NOT NULL,
            tags TEXT NOT NULL, importance REAL NOT NULL, created REAL NOT NULL,
            author TEXT NOT NULL, payer TEXT NOT NULL, text TEXT NOT NULL, terms TEXT NOT NULL)""",
        """CREATE VIRTUAL TABLE postings USING fts5(
            words, content='', columnsize=0, detail=none, tokenize="ascii tokenchars '*'")""",
        "CREATE VIRTUAL TABLE vocabulary USING fts5vocab(postings, row)",
        """CREATE TABLE vectors (
            place INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE, embedder TEXT NOT NULL,
            vector BLOB NOT NULL, PRIMARY KEY (place, embedder))""",
        """CREATE TABLE personas (
            owner TEXT, name TEXT, prompt TEXT NOT NULL, role TEXT NOT NULL,
            description TEXT NOT NULL, payer TEXT NOT NULL, PRIMARY KEY (owner, name))""",
        """CREATE TABLE active_personas (
            link TEXT PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL,
            FOREIGN KEY (owner, name) REFERENCES personas ON DELETE CASCADE) WITHOUT ROWID""",
        """CREATE TABLE stored (
            payer TEXT, kind TEXT, amount INTEGER NOT NULL,
            PRIMARY KEY (payer, kind)) WITHOUT ROWID""",
    ),
]


@dataclass
class Database:
    home: Home
    capacity: Capacity = field(default_factory=Capacity)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _db: sqlite3.Connection | None = None

    @contextmanager
    def reading(self, begin: str = "BEGIN") -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                db = self._db = self._db or self._open()
                with db:
                    db.execute(begin)
                    yield db
            except sqlite3.Error as error:
                raise Unavailable(f"the home's knowledge.db cannot be used: {error}") from None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.reading("BEGIN IMMEDIATE") as db:
            yield db

    def charge(self, db: sqlite3.Connection, payer: str, **amounts: int) -> None:
        """By the field names of Capacity. A negative amount gives room back."""
        for kind, amount in amounts.items():
            [(total,)] = db.execute(
                """INSERT INTO stored VALUES (?, ?, ?) ON CONFLICT (payer, kind)
                DO UPDATE SET amount = amount + excluded.amount RETURNING amount""",
                (payer, kind, amount),
            )
            if amount > 0 and total > (most := getattr(self.capacity, kind)):
                raise BudgetExceeded(
                    f"a minted token and those derived from it can store at most {most} {kind}",
                    missing=kind,
                )

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    def _open(self) -> sqlite3.Connection:
        path = self.home.path / "knowledge.db"
        with self.home.locked():
            if not path.exists():
                os.mknod(path, 0o600)
            with closing(sqlite3.connect(path, 30, isolation_level=None)) as db:
                db.execute("PRAGMA journal_mode = WAL")
                with db:
                    db.execute("BEGIN")
                    migrate(db, _MIGRATIONS)
        db = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
        return db
