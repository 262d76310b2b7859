"""The rows of budgets that were set by rpc. Each function runs in its caller's transaction."""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, replace

from oxios_server.core.store import Allowance, Link
from oxios_server.core.store.connection import Connection


def on(db: Connection, links: Sequence[Link], kind: str | None = None) -> list[Allowance]:
    """As they stand now: one whose window has passed has nothing spent."""
    rows = db.execute(
        f"""SELECT * FROM allowances WHERE link IN ({",".join("?" * len(links))})
        AND kind = coalesce(?, kind)""",
        (*(link.id for link in links), kind),
    )
    return [Allowance(*row).at(time.time()) for row in rows]


def spend(db: Connection, allowances: Iterable[Allowance], amount: float) -> None:
    for each in allowances:
        _save(db, replace(each, spent=max(each.spent + amount, 0)))


def put(
    db: Connection, link: Link, setter: str, amounts: Mapping[str, float], window: float
) -> None:
    before = {each.kind: each for each in on(db, [link]) if each.setter == setter}
    db.execute("DELETE FROM allowances WHERE link = ? AND setter = ?", (link.id, setter))
    for kind, amount in amounts.items():
        old = before.get(kind) or Allowance(link.id, setter, kind, amount, since=time.time())
        # Runs are counted while they last, so they have no window.
        new = replace(old, amount=amount, window=0 if kind == "concurrent_runs" else window)
        _save(db, new if new.window == old.window else replace(new, since=time.time()))


def reset(db: Connection, link: str, spared: Collection[str]) -> int:
    return db.execute(
        """UPDATE allowances SET spent = 0, since = ?
        WHERE link = ? AND setter NOT IN (SELECT value FROM json_each(?))""",
        (time.time(), link, json.dumps(list(spared))),
    ).rowcount


def _save(db: Connection, allowance: Allowance) -> None:
    db.execute(
        """INSERT INTO allowances VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (link, setter, kind)
        DO UPDATE SET amount = excluded.amount, spent = excluded.spent,
        seconds = excluded.seconds, since = excluded.since""",
        astuple(allowance),
    )
