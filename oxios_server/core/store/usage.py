"""What each link has used, summed from the audit log. Functions run in their caller's transaction.

A row has a link's running totals at the end of one minute, with all that is beneath the link, so
any range costs two look-ups. A record is added in the transaction that moves `usage_extent` past
it, and so exactly once. The rows stay when the log is archived.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from oxios._shared.catalog import catalog
from oxios.v1.options_pb2 import RESOURCE_SELF
from oxios_server.core.store.connection import Connection

# Whole numbers, so that sums are exact. A record gives all but the first under `used`.
KINDS = (
    *("calls", "cpu_microseconds", "model_tokens"),
    *("sent_bytes", "received_bytes", "uploaded_bytes", "downloaded_bytes"),
)
# Stands for every link.
ALL = ""
MINUTE = 60
# For one transaction, which holds up every call.
_AT_ONCE = 512
_NAMES = ", ".join(KINDS)
_START = f"""INSERT INTO usage SELECT :link, :minute,
    {", ".join(f"coalesce(max({kind}), 0)" for kind in KINDS)} FROM usage WHERE link = :link
    AND minute = (SELECT max(minute) FROM usage WHERE link = :link AND minute < :minute)
    ON CONFLICT DO NOTHING"""
# Later minutes too, since clocks differ and can go back.
_ADD = f"""UPDATE usage SET {", ".join(f"{kind} = {kind} + :{kind}" for kind in KINDS)}
    WHERE link = :link AND minute >= :minute"""


@dataclass(frozen=True)
class Totals:
    # The last record that they include.
    sequence: int
    # Nothing was counted before this time.
    since: float
    # By link and minute: what was used before that minute.
    before: dict[tuple[str, int], Counter[str]]


@cache
def _free() -> frozenset[str]:
    return frozenset(rpc.name for rpc in catalog().values() if rpc.resource == RESOURCE_SELF)


def of_record(text: str) -> tuple[float, list[str], dict[str, int]]:
    """When, by which links, and what. One that is damaged has nothing: `audit verify` finds it."""
    try:
        body = json.loads(text)
        used = {kind: int(body["used"].get(kind, 0)) for kind in KINDS} if "used" in body else {}
        if body["event"] == "call" and body["tool"] not in _free():
            used["calls"] = 1
        links = [ALL, *map(str, body["links"])] if used else []
        return datetime.fromisoformat(body["time"]).timestamp(), links, used
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return 0, [], {}


def extend(db: Connection) -> bool:
    """Adds some more of the log. Says whether that was all of it."""
    rows = db.execute(
        """SELECT sequence, body FROM audit WHERE sequence > (SELECT sequence FROM usage_extent)
        ORDER BY sequence LIMIT ?""",
        (_AT_ONCE,),
    ).fetchall()
    sums: dict[tuple[str, int], dict[str, int]] = defaultdict(lambda: dict.fromkeys(KINDS, 0))
    for at, links, used in (of_record(body) for _, body in rows):
        for total in (sums[link, int(at // MINUTE)] for link in links):
            for kind, amount in used.items():
                total[kind] += amount
    changes = [{"link": link, "minute": minute, **used} for (link, minute), used in sums.items()]
    db.executemany(_START, changes)
    db.executemany(_ADD, changes)
    db.executemany("UPDATE usage_extent SET sequence = ?", [row[:1] for row in rows[-1:]])
    return len(rows) < _AT_ONCE


def totals(db: Connection, links: Collection[str], minutes: Iterable[int]) -> Totals:
    """In one statement, so that they all include the same records."""
    rows = db.execute(
        f"""SELECT sequence, since, wanted.value, CAST(edge.value AS BIGINT), {_NAMES}
        FROM usage_extent CROSS JOIN json_each(?) AS wanted CROSS JOIN json_each(?) AS edge
        LEFT JOIN usage ON link = wanted.value AND minute = (SELECT max(minute) FROM usage
            WHERE link = wanted.value AND minute < CAST(edge.value AS BIGINT))""",
        (json.dumps(list(links)), json.dumps(list(minutes))),
    ).fetchall()
    before = {
        (link, minute): Counter({kind: int(n or 0) for kind, n in zip(KINDS, used, strict=True)})
        for _, _, link, minute, *used in rows
    }
    return Totals(rows[0][0], rows[0][1], before)
