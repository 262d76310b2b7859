"""The SQLite schema. Entry N takes a database from version N to N + 1.

Released entries never change: add a new one.
"""

from __future__ import annotations

import sqlite3

from oxios.errors import Unavailable

MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE links (
            position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, parent TEXT NOT NULL,
            restriction TEXT NOT NULL, first_seen REAL NOT NULL)""",
        "CREATE INDEX links_by_parent ON links (parent)",
        "CREATE TABLE revocations (link TEXT PRIMARY KEY, time REAL NOT NULL) WITHOUT ROWID",
        """CREATE TABLE spent (
            link TEXT, kind TEXT, amount REAL NOT NULL, PRIMARY KEY (link, kind)) WITHOUT ROWID""",
        """CREATE TABLE slots (
            link TEXT, run TEXT, kernel TEXT NOT NULL, PRIMARY KEY (link, run)) WITHOUT ROWID""",
        "CREATE TABLE audit (sequence INTEGER PRIMARY KEY, body TEXT NOT NULL, hash TEXT NOT NULL)",
        "CREATE TABLE audit_start (sequence INTEGER NOT NULL, hash TEXT NOT NULL)",
    ),
    (
        """CREATE TABLE allowances (
            link TEXT, setter TEXT, kind TEXT, amount REAL NOT NULL, spent REAL NOT NULL,
            seconds REAL NOT NULL, since REAL NOT NULL,
            PRIMARY KEY (link, setter, kind)) WITHOUT ROWID""",
    ),
    (
        """CREATE TABLE ledger (
            position INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, id TEXT NOT NULL,
            tree TEXT NOT NULL, links TEXT NOT NULL, key TEXT NOT NULL, open INTEGER NOT NULL,
            rank REAL NOT NULL, expires REAL, kernel TEXT NOT NULL,
            revision INTEGER NOT NULL DEFAULT 0, deed TEXT NOT NULL, body BLOB NOT NULL,
            UNIQUE (kind, id))""",
        "CREATE INDEX ledger_by_tree ON ledger (kind, tree, key)",
        "CREATE INDEX ledger_by_key ON ledger (kind, key, open)",
        "CREATE INDEX ledger_by_rank ON ledger (kind, open, rank)",
    ),
    (
        # One row: the store's id, and how much of which pending log it has taken in.
        "CREATE TABLE home (id TEXT NOT NULL, batch TEXT NOT NULL, drained INTEGER NOT NULL)",
        "INSERT INTO home VALUES ('', '', 0)",
        "ALTER TABLE links ADD COLUMN key TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE links ADD COLUMN kernel TEXT NOT NULL DEFAULT ''",
        # A row for each link, with itself and with each link above it.
        """CREATE TABLE ancestry (
            ancestor INTEGER, position INTEGER, PRIMARY KEY (ancestor, position)) WITHOUT ROWID""",
        """INSERT INTO ancestry WITH RECURSIVE above(ancestor, next, position) AS (
            SELECT position, parent, position FROM links UNION SELECT links.position, parent,
            above.position FROM links JOIN above ON id = next)
        SELECT ancestor, position FROM above""",
        """CREATE TRIGGER placed AFTER INSERT ON links BEGIN
            INSERT INTO ancestry SELECT ancestor, NEW.position FROM (
                WITH RECURSIVE above(ancestor, next) AS (SELECT NEW.position, NEW.parent
                    UNION SELECT position, parent FROM links JOIN above ON id = next)
                SELECT ancestor FROM above);
        END""",
        """CREATE TABLE audit_terms (
            term INTEGER, block INTEGER, PRIMARY KEY (term, block)) WITHOUT ROWID""",
        """CREATE TABLE audit_blocks (
            block INTEGER PRIMARY KEY, earliest REAL NOT NULL, latest REAL NOT NULL)""",
        "CREATE INDEX audit_blocks_by_earliest ON audit_blocks (earliest)",
        "CREATE INDEX audit_blocks_by_latest ON audit_blocks (latest)",
    ),
    (
        "ALTER TABLE links ADD COLUMN renewed REAL NOT NULL DEFAULT 0",
        """CREATE TABLE usage (
            link TEXT, minute INTEGER, calls REAL NOT NULL, cpu_microseconds REAL NOT NULL,
            model_tokens REAL NOT NULL, sent_bytes REAL NOT NULL, received_bytes REAL NOT NULL,
            uploaded_bytes REAL NOT NULL, downloaded_bytes REAL NOT NULL,
            PRIMARY KEY (link, minute)) WITHOUT ROWID""",
        # One row: the last record that is in `usage`, and when records began to say what was used.
        "CREATE TABLE usage_extent (sequence INTEGER NOT NULL, since REAL NOT NULL)",
        """INSERT INTO usage_extent SELECT coalesce(max(sequence), 0),
            (max(sequence) IS NOT NULL) * (julianday('now') - 2440587.5) * 86400 FROM audit""",
    ),
    # The next search indexes the log again, with its subjects.
    ("DELETE FROM audit_terms", "DELETE FROM audit_blocks"),
]


def check_known(version: int, known: int, what: str) -> None:
    if version > known:
        raise Unavailable(
            f"{what} has format {version}, and this oxios knows {known}", remedy="upgrade oxios"
        )


def migrate(db: sqlite3.Connection, migrations: list[tuple[str, ...]]) -> None:
    """Runs inside a transaction, so a failed upgrade leaves the database as it was."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    check_known(version, len(migrations), "the home's database")
    for number, statements in enumerate(migrations[version:], version + 1):
        for statement in statements:
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {number}")
