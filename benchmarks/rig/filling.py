"""Gives a home a long history, and a workspace many files."""

import json
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from rig.client import expect


def _fill(db, parent, count):
    from oxios_server.core.account import record_body
    from oxios_server.core.store import Record, chain

    last = Record(*db.execute("SELECT * FROM audit ORDER BY sequence DESC LIMIT 1").fetchone())
    now, restriction = time.time(), json.dumps({"label": "earlier"})
    for _ in range(count):
        live, revoked = os.urandom(16).hex(), os.urandom(16).hex()
        db.executemany(
            "INSERT INTO links (id, parent, restriction, first_seen) VALUES (?, ?, ?, ?)",
            [(id, parent, restriction, now) for id in (live, revoked)],
        )
        db.execute("INSERT INTO revocations VALUES (?, ?)", (revoked, now))
        body = record_body("call", live[:16], (parent, live), tool="exec.run", request={})
        last = chain.following(last, body)
        db.execute("INSERT INTO audit VALUES (?, ?, ?)", (last.sequence, last.body, last.hash))
    return last.sequence


def history(kernel, count):
    """A job that adds `count` each of live tokens, revoked tokens and audit records.

    They go straight into the store, beneath the measured token. The kernel must then know them.
    """
    import oxios

    def action():
        with closing(sqlite3.connect(Path(kernel["home"], "state.db"))) as db:
            db.execute("PRAGMA cache_size = -400000")
            with db:
                records = _fill(db, oxios.Token(kernel["token"]).id, count)
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        credential = Path(kernel["home"], "owner.token").read_text()
        with oxios.connect(kernel["address"], credential) as owner:
            verdict = owner.audit.verify()
            expect((verdict.problem, verdict.records > records), ("", True))
            page = owner.with_token(kernel["token"]).tokens.tree(page_size=3)
            expect([link.revoked for link in page.links], [False, False, True])

    return action


def add_files(workspace, count):
    """Twenty to a folder, three folders deep."""
    for number in range(count):
        folder = workspace / f"src/package{number // 1000}/module{number // 20}"
        if number % 20 == 0:
            folder.mkdir(parents=True)
        (folder / f"file{number}.py").touch()
