"""Carries what must never be undone from the home that is being replaced to the restored one.

That is key rotations, revocations, spending, the audit log, and what has been done already.
"""

from __future__ import annotations

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from oxios.errors import OxiosError, TokenExpired
from oxios.v1.grant_pb2 import Restriction
from oxios_server.cluster import marker
from oxios_server.core.home import Home, write_private
from oxios_server.core.keys import Keys
from oxios_server.core.store import Record, chain
from oxios_server.core.store.local import LocalStore
from oxios_server.core.store.pending import Pending
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.ops.backup.contents import KEYS, NOTES, OWNER, STATE

_MERGES = (
    "INSERT OR IGNORE INTO revocations SELECT * FROM later.revocations",
    """INSERT INTO spent SELECT * FROM later.spent WHERE true
        ON CONFLICT (link, kind) DO UPDATE SET amount = max(amount, excluded.amount)""",
    """REPLACE INTO allowances SELECT * FROM later.allowances AS new WHERE NOT EXISTS (
        SELECT 1 FROM main.allowances AS old
        WHERE (old.link, old.setter, old.kind) = (new.link, new.setter, new.kind)
        AND (old.since, old.spent) > (new.since, new.spent))""",
    """INSERT OR IGNORE INTO links (id, parent, restriction, first_seen, key, renewed)
        SELECT id, parent, restriction, first_seen, key, renewed FROM later.links
        ORDER BY position""",
    # Or a job would fire again for the same time, and a task would be handed out again.
    """UPDATE ledger SET (open, rank, revision, body) = (
        SELECT open, rank, revision, body FROM later.ledger AS new
        WHERE (new.kind, new.id) = (ledger.kind, ledger.id))
    WHERE EXISTS (SELECT 1 FROM later.ledger AS new
        WHERE (new.kind, new.id) = (ledger.kind, ledger.id) AND new.revision > ledger.revision)""",
)
_TAKE_THE_LOG = """BEGIN;
    DELETE FROM main.audit; INSERT INTO main.audit SELECT * FROM later.audit;
    DELETE FROM main.audit_start; INSERT INTO main.audit_start SELECT * FROM later.audit_start;
    DELETE FROM main.usage; INSERT INTO main.usage SELECT * FROM later.usage;
    DELETE FROM main.usage_extent; INSERT INTO main.usage_extent SELECT * FROM later.usage_extent;
    COMMIT"""


def carry_over(home: Path, restored: Path, scratch: Path) -> bool:
    """True only if `home` is known to go on from the backup, and all of it could be read.

    It works on a copy in `scratch`, so `home` stays as it is, even if it is damaged.
    """
    scratch.mkdir(0o700)
    for name in (KEYS, OWNER, STATE, f"{STATE}-wal", *NOTES):
        if (home / name).is_file():
            (scratch / name).touch(0o600)
            shutil.copyfile(home / name, scratch / name)
    # Since it joined a database, its revocations are there. It must not fall back on its files.
    if joined := (home / marker.NAME).is_file():
        write_private(restored / marker.NAME, (home / marker.NAME).read_bytes())
    sound = not joined and _is_sound(scratch)
    _carry_pending(scratch, restored / STATE)
    keys, state = _carry_keys(scratch, restored), _carry_state(scratch / STATE, restored / STATE)
    return keys and state and sound


def _is_sound(later: Path) -> bool:
    """Opening it also moves what is pending into its database."""
    if not (later / KEYS).exists():
        return False
    try:
        home = Home(str(later))
        LocalStore(home, Keys(home, pinned=True).ring.names).close()
    except OxiosError:
        return False
    return True


def _carry_pending(later: Path, restored: Path) -> None:
    """What is still pending had no database to go to."""
    with closing(Pending(Home(str(later)))) as pending, suppress(OxiosError):
        pending.reopen()
        for link in pending.revoked() if restored.exists() else ():
            with closing(sqlite3.connect(restored)) as db, db:
                db.execute("INSERT OR IGNORE INTO revocations VALUES (?, ?)", (link, time.time()))


def _carry_keys(later: Path, restored: Path) -> bool:
    if not (later / KEYS).exists():
        return False
    sample = Keys(Home(str(restored))).issue(Restriction())
    try:
        keys = Keys(Home(str(later)))
        # Expired means that they know the backup's key, and have rotated it out.
        with suppress(TokenExpired):
            keys.verify(sample)
    except OxiosError:
        return False
    (later / KEYS).replace(restored / KEYS)
    # The backup's credential may have been revoked since. With none, a kernel makes one.
    (restored / OWNER).unlink(missing_ok=True)
    if (later / OWNER).exists():
        (later / OWNER).replace(restored / OWNER)
    return True


def _carry_state(later: Path, restored: Path) -> bool:
    if not (later.exists() and restored.exists()):
        return False
    whole = continues = False
    with closing(sqlite3.connect(restored, isolation_level=None)) as db:
        last = db.execute("SELECT * FROM audit ORDER BY sequence DESC LIMIT 1").fetchone()
        with suppress(OxiosError):
            whole = continues = _continues(later, Record(*last) if last else chain.START)
        try:
            db.execute("ATTACH ? AS later", (str(later),))
        except sqlite3.Error:
            return False
        for merge in _MERGES:
            try:
                db.execute(merge)
            except sqlite3.Error:
                whole = False
        if continues:
            db.executescript(_TAKE_THE_LOG)
    return whole


def _continues(path: Path, last: Record) -> bool:
    """Whether the log there is sound, and passes through `last` or was archived beyond it."""

    def records(after: int) -> Iterator[Record]:
        while page := store.records(after, 1000):
            yield from page
            after = page[-1].sequence

    with closing(SqliteStore(path)) as store:
        start = store.log_start()
        checkpoint = last if last.sequence >= start.sequence else chain.START
        return not chain.verify(records(0), checkpoint, start).problem
