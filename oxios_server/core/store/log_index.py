"""An index of the audit log, so that a page of a query costs the same however long the log is.

It says only which blocks of records are worth reading for a link, an event, a tool or a time. A
block is indexed once it is complete, which keeps the cost off most calls.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from oxios_server.core.store.connection import Connection

BLOCK = 64
# For one transaction, which holds up every call.
_BLOCKS_AT_ONCE = 8


@dataclass(frozen=True)
class Wanted:
    """An empty text matches anything."""

    links: tuple[str, ...] = ()
    event: str = ""
    tool: str = ""
    since: float = 0
    until: float = math.inf


def _term(link: str, event: str, tool: str) -> int:
    """A clash only costs reading a block in vain. One link's terms lie together."""
    return zlib.crc32(link.encode()) << 31 | zlib.crc32(f"{event} {tool}".encode()) >> 1


def end(db: Connection) -> int:
    """The first block that is not indexed."""
    [(indexed, first)] = db.execute(
        "SELECT (SELECT max(block) + 1 FROM audit_blocks), (SELECT min(sequence) FROM audit)"
    )
    return max(indexed or 0, (first or 0) // BLOCK)


def extend(db: Connection, last: int) -> bool:
    """Indexes some blocks, of a log that ends at `last`. Says whether that was all of them."""
    blocks = range(end(db), (last + 1) // BLOCK)
    for block in blocks[:_BLOCKS_AT_ONCE]:
        query = "SELECT body FROM audit WHERE sequence >= ? AND sequence < ?"
        rows = db.execute(query, (block * BLOCK, (block + 1) * BLOCK)).fetchall()
        _add(db, block, (body for (body,) in rows))
    return len(blocks) <= _BLOCKS_AT_ONCE


def _add(db: Connection, block: int, bodies: Iterable[str]) -> None:
    kinds, times = set(), []
    for text in bodies:
        try:
            body = json.loads(text)
            kinds.add((tuple(map(str, body["links"])), str(body["event"]), str(body.get("tool"))))
            times.append(datetime.fromisoformat(body["time"]).timestamp())
        except (ValueError, KeyError, TypeError):
            # `audit verify` reports it.
            continue
    terms = {
        _term(link, *kind)
        for links, event, tool in kinds
        for link in ("", *links)
        for kind in (("", ""), (event, ""), ("", tool), (event, tool))
    }
    db.execute(
        "INSERT INTO audit_terms SELECT CAST(value AS BIGINT), ? FROM json_each(?)",
        (block, json.dumps(sorted(terms))),
    )
    # Clocks can go back. So `earliest` is of this block and all after it, and `latest` of this and
    # all before: then both only ever rise.
    [(latest,)] = db.execute("SELECT coalesce(max(latest), 0) FROM audit_blocks")
    earliest, latest = min(times, default=latest), max([latest, *times])
    db.execute("UPDATE audit_blocks SET earliest = ? WHERE earliest > ?", (earliest, earliest))
    db.execute("INSERT INTO audit_blocks VALUES (?, ?, ?)", (block, earliest, latest))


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
    terms = [_term(link, wanted.event, wanted.tool) for link in wanted.links or ("",)]
    block = max(start, first)
    # Each term in turn leaps ahead, until all agree.
    query = "SELECT min(block) FROM audit_terms WHERE term = ? AND block >= ? AND block <= ?"
    while True:
        found = [db.execute(query, (term, block, last)).fetchall()[0][0] for term in terms]
        if None in found:
            return max(start, rest)
        if min(found) == (block := max(found)):
            return int(block)


def trim(db: Connection, through: int) -> None:
    for table in ("audit_terms", "audit_blocks"):
        db.execute(f"DELETE FROM {table} WHERE block < ?", (through // BLOCK,))
