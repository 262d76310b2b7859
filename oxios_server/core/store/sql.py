"""The store's logic, in the SQL that SQLite and PostgreSQL have in common.

Both let one transaction write at a time, which the audit log's chain needs anyway. So what a
writer has read stays true until it commits.
"""

from __future__ import annotations

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

from oxios.errors import Unavailable
from oxios_server.core.store import (
    Allowance,
    Claim,
    Exhausted,
    KnownLink,
    Link,
    Record,
    Revoked,
    allowances,
    chain,
    log_index,
    usage,
)
from oxios_server.core.store.connection import Connection
from oxios_server.core.store.log_index import BLOCK, Wanted
from oxios_server.core.store.usage import Totals


@cache
def _survey(count: int) -> str:
    """All that admitting a call has to know, in one question."""
    # One look-up for each link, since a list after IN is first made into a table.
    revoked, set_by_rpc = (
        " OR ".join([f"EXISTS (SELECT 1 FROM {table} WHERE link = ?)"] * count)
        for table in ("revocations", "allowances")
    )
    last = "FROM audit ORDER BY sequence DESC LIMIT 1"
    return f"""SELECT {revoked}, {set_by_rpc}, EXISTS (SELECT 1 FROM links WHERE id = ?),
        (SELECT kernel FROM links WHERE id = ?), (SELECT sequence {last}), (SELECT hash {last})"""


class SqlStore(ABC):
    # Usable only within `_reading` or `_writing`.
    _db: Connection
    # The aggregate that makes a JSON object of kinds and amounts.
    _SPENT: ClassVar[str]
    # The record that this store wrote last. It may have been rolled back, or followed by others.
    _latest = chain.START
    # The first block of the log that this store has not tried to index.
    _unindexed = 0
    _tied: frozenset[str] = frozenset()

    @abstractmethod
    def _reading(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _writing(self, *, sync: bool = False) -> AbstractContextManager[object]: ...

    def admit(self, links: Sequence[Link], record: str, *, counted: bool) -> bool:
        ids = [link.id for link in links]
        with self._writing():
            found = self._db.execute(_survey(len(ids)), (*ids, *ids, ids[-1], ids[0])).fetchone()
            revoked, set_by_rpc, known, kernel, sequence, hash = found
            for link in self._revoked(ids) if revoked else ():
                raise Revoked(link)
            if counted and set_by_rpc:
                self._reserve(links, "calls", 1)
            elif counted:
                self._count_call(links)
            if not known:
                self._remember(links)
            if kernel and ids[0] not in self._tied:
                self._db.execute("UPDATE links SET kernel = '' WHERE id = ?", ids[:1])
            self._insert(Record(sequence, "", hash) if sequence else chain.START, record)
            if (block := self._latest.sequence // BLOCK) > self._unindexed:
                self._unindexed = block
                log_index.extend(self._db, self._latest.sequence)
                usage.extend(self._db)
        return bool(set_by_rpc)

    def append(self, record: str) -> None:
        with self._writing():
            self._append(record)

    def postpone(self, claim: Claim, record: str, revoked: str = "") -> bool:
        return False

    def reserve(self, links: Sequence[Link], kind: str, amount: float) -> float:
        with self._writing():
            return self._reserve(links, kind, amount)

    def settle(self, links: Sequence[Link], kind: str, difference: float, reserved: float) -> None:
        with self._writing():
            self._spend(links, kind, difference)
            set_on = allowances.on(self._db, links, kind)
            charged = (each for each in set_on if difference > 0 or each.since <= reserved)
            allowances.spend(self._db, charged, difference)

    def charge(self, links: Sequence[Link], amounts: Mapping[str, float]) -> None:
        with self._writing():
            for kind, amount in amounts.items():
                if amount:
                    self._reserve(links, kind, amount, least=amount)

    def budgets(self, links: Sequence[Link]) -> list[Allowance]:
        with self._reading():
            written = [self._written(link, kind) for link in links for kind in link.budget]
            return [self._counted(each) for each in written + allowances.on(self._db, links)]

    def set_budget(
        self, link: Link, setter: str, amounts: Mapping[str, float], window: float
    ) -> None:
        with self._writing():
            allowances.put(self._db, link, setter, amounts, window)

    def reset_budget(self, link: str, spared: Collection[str]) -> int:
        with self._writing():
            return allowances.reset(self._db, link, spared)

    def take_slot(self, links: Sequence[Link], run: str, kernel: str) -> None:
        kind = "concurrent_runs"
        with self._writing():
            limits = [self._written(link, kind) for link in links if kind in link.budget]
            limits += allowances.on(self._db, links, kind)
            for limit in map(self._counted, limits):
                if limit.left < 1:
                    raise Exhausted(limit)
            for link in {limit.link for limit in limits}:
                self._db.execute("INSERT INTO slots VALUES (?, ?, ?)", (link, run, kernel))

    def free_slot(self, run: str) -> None:
        with self._writing():
            self._db.execute("DELETE FROM slots WHERE run = ?", (run,))

    def slot_holders(self) -> set[str]:
        with self._reading():
            return {kernel for (kernel,) in self._db.execute("SELECT DISTINCT kernel FROM slots")}

    def free_slots_of(self, kernel: str) -> None:
        with self._writing():
            self._db.execute("DELETE FROM slots WHERE kernel = ?", (kernel,))

    def remember(self, links: Sequence[Link]) -> None:
        with self._writing():
            self._remember(links)

    def tie(self, link: str, kernel: str) -> None:
        with self._writing():
            self._tied |= {link}
            self._db.execute("UPDATE links SET kernel = ? WHERE id = ?", (kernel, link))

    def revoke(self, link: str, record: str) -> None:
        with self._writing(sync=True):
            self._revoke(link)
            self._append(record)

    def revoked_among(self, links: Collection[str]) -> set[str]:
        with self._reading():
            return set(self._revoked(list(links)))

    def renew(self, link: str, until: float, record: str) -> None:
        query = "UPDATE links SET renewed = ? WHERE id = ? AND renewed < ?"
        with self._writing():
            self._db.execute(query, (until, link, until))
            self._append(record)

    def renewals(self, links: Collection[str]) -> dict[str, float]:
        with self._reading():
            return self._renewals(links)

    def lineage(self, link: str) -> list[KnownLink]:
        return self.ancestors([link])

    def ancestors(self, links: Collection[str]) -> list[KnownLink]:
        return self._known(
            """id IN (WITH RECURSIVE above(link) AS (
                SELECT value FROM json_each(?)
                UNION SELECT parent FROM links JOIN above ON id = link)
            SELECT link FROM above) ORDER BY position""",
            # PostgreSQL's JSON cannot hold NUL, and no id does.
            json.dumps([link for link in links if "\0" not in link]),
        )

    def subtree(self, link: str | None, after: int, limit: int) -> list[KnownLink]:
        page = "position > ? ORDER BY position LIMIT ?"
        if link is None:
            return self._known(page, after, limit)
        beneath = "ancestor = (SELECT position FROM links WHERE id = ?)"
        return self._known(
            f"position IN (SELECT position FROM ancestry WHERE {beneath} AND {page}) ORDER BY 1",
            *(link, after, limit),
        )

    def children(self, link: str, after: int, limit: int) -> list[KnownLink]:
        clauses = "parent = ? AND position > ? ORDER BY position LIMIT ?"
        return self._known(clauses, link, after, limit)

    def usage(self, links: Collection[str], minutes: Collection[int]) -> Totals:
        self._in_steps(usage.extend)
        with self._reading():
            return usage.totals(self._db, links, minutes)

    def records(self, after: int, limit: int) -> list[Record]:
        query = "SELECT * FROM audit WHERE sequence > ? ORDER BY sequence LIMIT ?"
        with self._reading():
            return [Record(*row) for row in self._db.execute(query, (after, limit))]

    def search(self, wanted: Wanted, after: int) -> list[Record]:
        with self._reading():
            rest = log_index.end(self._db)
        if (last := self.last_sequence()) // BLOCK > rest + 1:
            # As after an upgrade. What cannot be indexed now is read whole.
            with suppress(Unavailable):
                self._in_steps(lambda db: log_index.extend(db, last))
        with self._reading():
            block = log_index.next_block(self._db, wanted, (after + 1) // BLOCK)
        after = max(after, block * BLOCK - 1)
        return self.records(after, BLOCK - (after + 1) % BLOCK)

    def on_index(self, job: Callable[[Connection], Any], *, write: bool = False) -> Any:
        with self._writing() if write else self._reading():
            return job(self._db)

    def last_sequence(self) -> int:
        with self._reading():
            return int(self._one("SELECT max(sequence) FROM audit") or 0)

    def _in_steps(self, step: Callable[[Connection], bool]) -> None:
        while True:
            with self._writing():
                if step(self._db):
                    return
            # Python's locks are not fair, and calls are waiting for this one.
            time.sleep(0.001)

    def log_start(self) -> Record:
        with self._reading():
            rows = self._db.execute("SELECT sequence, '', hash FROM audit_start").fetchall()
        return Record(*rows[0]) if rows else chain.START

    def trim(self, through: Record, record: str) -> bool:
        place = (through.sequence, through.hash)
        self._in_steps(usage.extend)
        with self._writing(sync=True):
            if not self._one("SELECT 1 FROM audit WHERE sequence = ? AND hash = ?", *place):
                return False
            self._append(record)
            self._db.execute("DELETE FROM audit WHERE sequence <= ?", place[:1])
            log_index.trim(self._db, through.sequence)
            self._db.execute("DELETE FROM audit_start")
            self._db.execute("INSERT INTO audit_start VALUES (?, ?)", place)
        return True

    def _one(self, query: str, *values: object) -> Any:
        rows = self._db.execute(query, values).fetchall()
        return rows[0][0] if rows else None

    def _known(self, clauses: str, *values: object) -> list[KnownLink]:
        query = f"""SELECT position, id, parent, restriction, first_seen,
            EXISTS (SELECT 1 FROM revocations WHERE link = id),
            (SELECT {self._SPENT} FROM spent WHERE link = id),
            (SELECT count(*) FROM slots WHERE link = id), key,
            CASE WHEN kernel = '' OR EXISTS (SELECT 1 FROM ledger
                WHERE kind = 'job' AND tree = links.id AND open = 1) THEN '' ELSE kernel END,
            renewed
            FROM links WHERE {clauses}"""
        with self._reading():
            rows = self._db.execute(query, values).fetchall()
        return [
            KnownLink(
                at,
                id,
                parent,
                text,
                seen,
                bool(revoked),
                {**json.loads(spent or "{}"), "concurrent_runs": runs},
                *rest,
            )
            for at, id, parent, text, seen, revoked, spent, runs, *rest in rows
        ]

    def _revoke(self, link: str) -> None:
        self._db.execute(
            "INSERT INTO revocations VALUES (?, ?) ON CONFLICT DO NOTHING", (link, time.time())
        )

    def _revoked(self, links: list[str]) -> list[str]:
        query = "SELECT link FROM json_each(?) CROSS JOIN revocations WHERE link = value"
        return [link for (link,) in self._db.execute(query, (json.dumps(links),))]

    def _renewals(self, links: Collection[str]) -> dict[str, float]:
        query = """SELECT links.id, renewed FROM json_each(?) CROSS JOIN links
            WHERE links.id = value AND renewed > 0"""
        return dict(self._db.execute(query, (json.dumps(list(links)),)).fetchall())

    def _remember(self, links: Sequence[Link]) -> None:
        self._db.executemany(
            """INSERT INTO links (id, parent, restriction, first_seen, key) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT DO NOTHING""",
            [(link.id, link.parent, link.restriction, time.time(), link.key) for link in links],
        )

    def _count_call(self, links: Sequence[Link]) -> None:
        """Against the budgets that are written in the links."""
        query = """UPDATE spent SET amount = amount + 1
            WHERE link = ? AND kind = 'calls' AND amount + 1 <= ?"""
        for link in links:
            limit = link.budget.get("calls")
            if limit is not None and not self._db.execute(query, (link.id, limit)).rowcount:
                # Its first call, or one too many.
                self._reserve([link], "calls", 1)

    def _written(self, link: Link, kind: str) -> Allowance:
        spent = self._one("SELECT amount FROM spent WHERE link = ? AND kind = ?", link.id, kind)
        return Allowance(link.id, "", kind, link.budget[kind], spent or 0)

    def _counted(self, limit: Allowance) -> Allowance:
        if limit.kind != "concurrent_runs":
            return limit
        running = self._one("SELECT count(*) FROM slots WHERE link = ?", limit.link)
        return replace(limit, spent=running)

    def _reserve(self, links: Sequence[Link], kind: str, amount: float, least: float = 0) -> float:
        written = [self._written(link, kind) for link in links if kind in link.budget]
        set_on = allowances.on(self._db, links, kind)
        for limit in written + set_on:
            if limit.left <= 0 or limit.left < least:
                raise Exhausted(limit)
            amount = min(amount, limit.left)
        self._spend(links, kind, amount)
        allowances.spend(self._db, set_on, amount)
        return amount

    def _spend(self, links: Sequence[Link], kind: str, amount: float) -> None:
        for link in (link for link in links if kind in link.budget):
            self._db.execute(
                """INSERT INTO spent VALUES (?, ?, ?)
                ON CONFLICT (link, kind) DO UPDATE SET amount = spent.amount + excluded.amount""",
                (link.id, kind, amount),
            )

    def _append(self, body: str) -> None:
        rows = self._db.execute(
            "SELECT sequence, '', hash FROM audit ORDER BY sequence DESC LIMIT 1"
        )
        last = [Record(*row) for row in rows]
        self._insert(last[0] if last else chain.START, body)

    def _insert(self, last: Record, body: str) -> None:
        new = self._latest = chain.following(last, body)
        self._db.execute("INSERT INTO audit VALUES (?, ?, ?)", (new.sequence, new.body, new.hash))
