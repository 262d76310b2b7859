"""The SQLite file of spaces, memories and personas, indexed by FTS5.

It is apart from the links and the audit log, so that no search or merge holds up the admission of
calls. It is opened at its first use.
"""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from oxios.errors import Unavailable
from oxios_server.core.home import Home
from oxios_server.core.store.connection import Connection
from oxios_server.core.store.migrations import migrate
from oxios_server.core.store.sqlite import is_damage, unusable
from oxios_server.domains.memory.store import Capacity, SqlDatabase

NAME = "knowledge.db"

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


def _migrate(path: Path) -> None:
    with closing(sqlite3.connect(path, 30, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        with db:
            db.execute("BEGIN")
            migrate(db, _MIGRATIONS)


@dataclass
class Database(SqlDatabase):
    home: Home
    capacity: Capacity = field(default_factory=Capacity)
    # Whoever uses it holds the home's lock already.
    home_locked: bool = False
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
                if not is_damage(error):
                    raise unusable(self.home.path / NAME, error) from None
                # So that the next call finds whatever file has been put in its place.
                if self._db:
                    self._db.close()
                    self._db = None
                raise self._damaged(error) from None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.reading("BEGIN IMMEDIATE") as db:
            yield db

    def index(self, db: Connection, place: int, words: Sequence[str]) -> None:
        db.execute("INSERT INTO postings (rowid, words) VALUES (?, ?)", (place, " ".join(words)))

    def unindex(self, db: Connection, place: int, words: Sequence[str]) -> None:
        query = "INSERT INTO postings (postings, rowid, words) VALUES ('delete', ?, ?)"
        db.execute(query, (place, " ".join(words)))

    def matching(self, db: Connection, words: Sequence[str], before: int, limit: int) -> list[int]:
        # One row of JSON is several times quicker to fetch than a row for each.
        [(places,)] = db.execute(
            """SELECT json_group_array(rowid) FROM (SELECT rowid FROM postings
            WHERE postings MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?)""",
            (" ".join(f'"{word}"' for word in words), before, limit),
        )
        return list(json.loads(places))

    def counts(self, db: Connection, words: Sequence[str]) -> list[int]:
        query = "SELECT doc FROM vocabulary WHERE term = ?"
        return [sum(count for (count,) in db.execute(query, (word,))) for word in words]

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    def _damaged(self, cause: object) -> Unavailable:
        return Unavailable(
            f"{self.home.path / NAME} is damaged ({cause})",
            remedy="restore a backup with: oxios restore --replace FILE; or delete it and its -wal"
            " file, to start with no spaces, memories or personas. Tokens are not affected",
        )

    def _open(self) -> sqlite3.Connection:
        path = self.home.path / NAME
        with nullcontext() if self.home_locked else self.home.locked():
            if not path.exists():
                # Named only once it is whole, so that an empty one can only mean a loss.
                new = path.with_name(f".new-{NAME}")
                new.unlink(missing_ok=True)
                os.mknod(new, 0o600)
                _migrate(new)
                for suffix in ("-wal", "-shm"):
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
                new.rename(path)
            elif not path.stat().st_size:
                raise self._damaged("it is empty")
            _migrate(path)
        db = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
        return db
