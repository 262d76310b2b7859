"""Carries what a home has in SQLite over to the database, when the home first joins.

The same root key goes on, so a revocation that stayed behind would bring a token back to life. What
bears on authority is therefore merged. A log or a set of memories cannot be merged with another,
and goes only into a database that has none. The home's files stay as they are.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from oxios_server.cluster.postgres.connections import Session
from oxios_server.cluster.postgres.knowledge import entry
from oxios_server.cluster.postgres.schema import KNOWLEDGE_LOCK
from oxios_server.core import log
from oxios_server.core.home import Home
from oxios_server.core.store.connection import Connection
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.domains.memory.store.database import Database
from oxios_server.domains.memory.store.memories import postings

_BATCH = 1000
_LINKS = "id, parent, restriction, first_seen, key, renewed"
_LEDGER = "kind, id, tree, links, key, open, rank, expires, kernel, revision, deed, body"
_KNOWLEDGE = ("spaces", "memories", "vectors", "personas", "active_personas", "stored")


def adopt(home: Home, db: Session) -> None:
    """Within a transaction that holds the store's lock, and with the home locked."""
    # Reading a large file leaves the connection silent.
    db.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
    if (path := home.path / "state.db").exists():
        with closing(SqliteStore(path)) as store, store._reading():
            _adopt_store(store._db, db)
        db.execute("ANALYZE links, ancestry, revocations, ledger")
    if (home.path / "knowledge.db").exists():
        with closing(Database(home, home_locked=True)) as database, database.reading() as source:
            _adopt_knowledge(source, db)


def _adopt_store(source: Connection, db: Session) -> None:
    for table, columns in (("links", _LINKS), ("ledger", _LEDGER)):
        rows = source.execute(f"SELECT {columns} FROM {table} ORDER BY position")
        _insert(db, f"{table} ({columns})", rows)
    _copy(source, db, "revocations", "allowances")
    higher = "(link, kind) DO UPDATE SET amount = greatest(spent.amount, excluded.amount)"
    _insert(db, "spent", source.execute("SELECT * FROM spent"), higher)
    if _empty(db, "audit"):
        db.execute("DELETE FROM usage_extent")
        _copy(source, db, "audit", "audit_start", "usage", "usage_extent")
    elif not _empty(source, "audit"):
        log.warn("the database has an audit log already, so this home's stays in state.db")


def _adopt_knowledge(source: Connection, db: Session) -> None:
    db.execute(f"SELECT pg_advisory_xact_lock({KNOWLEDGE_LOCK})")
    if _empty(db, "stored"):
        _copy(source, db, *_KNOWLEDGE)
        _insert(db, "postings", ((entry(word), place) for word, place in postings(source)))
        db.execute("SELECT setval(pg_get_serial_sequence('spaces', 'key'), max(key)) FROM spaces")
    elif not _empty(source, "stored"):
        log.warn("the database has memories or personas, so this home's stay in knowledge.db")


def _empty(db: Connection, table: str) -> bool:
    return not db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall()


def _copy(source: Connection, db: Session, *tables: str) -> None:
    for table in tables:
        _insert(db, table, source.execute(f"SELECT * FROM {table}"))


def _insert(db: Session, into: str, rows: Iterable[Any], conflict: str = "DO NOTHING") -> None:
    rest = iter(rows)
    while batch := list(itertools.islice(rest, _BATCH)):
        marks = ", ".join([f"({', '.join('?' * len(batch[0]))})"] * len(batch))
        values = [value for row in batch for value in row]
        db.execute(f"INSERT INTO {into} VALUES {marks} ON CONFLICT {conflict}", values)
