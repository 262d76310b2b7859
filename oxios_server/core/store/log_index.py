"""An index of the audit log, so that a page of a query costs the same however long the log is.

It says only which blocks of records are worth reading for a link, event, tool, subject or time.
A block is indexed once it is complete, which keeps the cost off most calls.
"""

from __future__ import annotations

import json
import math
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from oxios.errors import InvalidToken
from oxios_server.core.store import subjects
from oxios_server.core.store.connection import Connection

BLOCK = 64
# For one transaction, which holds up every call. A guest's paths can give a block 100,000 terms.
_BLOCKS_AT_ONCE, _TERMS_AT_ONCE = 8, 10_000
_RESTRICTION = "SELECT restriction FROM links WHERE id = ?"


@dataclass(frozen=True)
class Wanted:
    """An empty text matches anything."""

    links: tuple[str, ...] = ()
    event: str = ""
    tool: str = ""
    since: float = 0
    until: float = math.inf
    # It must have one subject of each group.
    subjects: tuple[tuple[str, ...], ...] = ()


def _term(link: str, event: str = "", tool: str = "") -> int:
    """A clash only costs reading a block in vain. A subject takes the place of a link."""
    high = zlib.crc32(link.encode(errors="replace"))
    return high << 31 | zlib.crc32(f"{event} {tool}".encode()) >> 1


def end(db: Connection) -> int:
    """The first block that is not indexed."""
    [(indexed, first)] = db.execute(
        "SELECT (SELECT max(block) + 1 FROM audit_blocks), (SELECT min(sequence) FROM audit)"
    )
    return max(indexed or 0, (first or 0) // BLOCK)


def extend(db: Connection, last: int) -> bool:
    """Indexes some blocks, of a log that ends at `last`. Says whether that was all of them."""
    terms = 0
    for done, block in enumerate(range(end(db), (last + 1) // BLOCK)):
        if done == _BLOCKS_AT_ONCE or terms >= _TERMS_AT_ONCE:
            return False
        terms += _add(db, block)
    return True


def read(db: Connection, block: int, *, certain: bool = False) -> tuple[str, list[float]]:
    """Its terms as JSON, and its times. What is `certain` is the same whenever it is read."""
    kinds, about, times = set(), set(), []
    query = "SELECT body FROM audit WHERE sequence >= ? AND sequence < ?"
    for (text,) in db.execute(query, (block * BLOCK, (block + 1) * BLOCK)).fetchall():
        # `audit verify` reports one that is damaged.
        with suppress(ValueError, LookupError, TypeError, AttributeError, InvalidToken):
            body = json.loads(text)
            kinds.add((tuple(map(str, body["links"])), str(body["event"]), str(body.get("tool"))))
            times.append(datetime.fromisoformat(body["time"]).timestamp())
            if "labels" not in body:
                # An older record. The links of a refused call may be stored only later.
                links = () if certain and body["event"] == "refusal" else body["links"]
                rows = (db.execute(_RESTRICTION, (link,)).fetchone() for link in links)
                body |= subjects.origin(row[0] for row in rows if row)
            about |= subjects.of(body)
    terms = {
        _term(link, *kind)
        for links, event, tool in kinds
        for link in ("", *links)
        for kind in (("", ""), (event, ""), ("", tool), (event, tool))
    }
    return json.dumps(sorted(terms.union(map(_term, about)))), times


def _add(db: Connection, block: int) -> int:
    """Returns how many terms it has."""
    terms, times = read(db, block)
    query = "INSERT INTO audit_terms SELECT CAST(value AS BIGINT), ? FROM json_each(?)"
    db.execute(query, (block, terms))
    # Clocks can go back. So `earliest` is of this block and all after it, and `latest` of this and
    # all before: then both only ever rise.
    [(latest,)] = db.execute("SELECT coalesce(max(latest), 0) FROM audit_blocks")
    earliest, latest = min(times, default=latest), max([latest, *times])
    db.execute("UPDATE audit_blocks SET earliest = ? WHERE earliest > ?", (earliest, earliest))
    db.execute("INSERT INTO audit_blocks VALUES (?, ?, ?)", (block, earliest, latest))
    return terms.count(",") + 1


def next_block(db: Connection, wanted: Wanted, start: int) -> int:
    """The first from `start` on that may hold a wanted record, as any that is not indexed may."""
    rest = end(db)
    [(first, last)] = db.execute(
        """SELECT (SELECT block FROM audit_blocks WHERE latest >= ? ORDER BY latest, block LIMIT 1),
        (SELECT block FROM audit_blocks WHERE earliest < ?
            ORDER BY earliest DESC, block DESC LIMIT 1)""",
        (float(wanted.since), wanted.until),
    )
    if first is None or last is None:
        return max(start, rest)
    groups = [[_term(link, wanted.event, wanted.tool)] for link in wanted.links or ("",)]
    groups += ([*map(_term, group)] for group in wanted.subjects)
    block = max(start, first)
    # Each group in turn leaps ahead, until all agree.
    query = "SELECT min(block) FROM audit_terms WHERE term = ? AND block >= ? AND block <= ?"
    while True:
        hits = ([db.execute(query, (t, block, last)).fetchone()[0] for t in g] for g in groups)
        found = [min((at for at in each if at is not None), default=math.inf) for each in hits]
        if math.inf in found:
            return max(start, rest)
        if min(found) == (block := int(max(found))):
            return block


def trim(db: Connection, through: int) -> None:
    for table in ("audit_terms", "audit_blocks"):
        db.execute(f"DELETE FROM {table} WHERE block < ?", (through // BLOCK,))
