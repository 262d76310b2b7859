"""Checks the log's index against its records, since a search believes the index."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.store import Store, log_index
from oxios_server.core.store.chain import Verdict
from oxios_server.core.store.connection import Connection
from oxios_server.core.store.log_index import BLOCK
from oxios_server.core.work import Work

# The block is complete, its times are within its row's, and it lacks no term.
_SOUND = """SELECT 1 FROM audit_blocks AS own WHERE block = ? AND earliest <= ? AND latest >= ?
    AND (block + 1) * ? <= (SELECT max(sequence) + 1 FROM audit)
    AND NOT EXISTS (SELECT 1 FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM audit_terms
        WHERE term = CAST(value AS BIGINT) AND block = own.block))"""
_OUT_OF_ORDER = """SELECT 1 FROM (
    SELECT earliest < lag(earliest) OVER rows_ OR latest < lag(latest) OVER rows_ AS falls
    FROM audit_blocks WINDOW rows_ AS (ORDER BY block)) AS steps WHERE falls LIMIT 1"""


@dataclass(frozen=True)
class AuditIndex:
    _store: Store
    _work: Work

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.store, call.work)

    def checked(self, verdict: Verdict) -> Verdict:
        """Adds to a verdict on the chain."""
        if verdict.problem or not (problem := self.problem(verdict.last_sound.sequence)):
            return verdict
        return replace(verdict, problem=f"{problem}; `oxios audit reindex` makes a new one")

    def problem(self, last: int) -> str:
        """Why a search could pass over a record up to `last`, if it could."""
        for block in range((self._store.log_start().sequence + 1) // BLOCK, last // BLOCK + 1):
            self._work.check()
            if not self._store.on_index(partial(_is_sound, block)):
                return f"the index is wrong from record {max(block * BLOCK, 1)}"
        if self._store.on_index(lambda db: db.execute(_OUT_OF_ORDER).fetchall()):
            return "the index has times out of order"
        return ""

    def drop(self) -> None:
        """The next search makes it anew."""
        self._store.on_index(_drop, write=True)


def _is_sound(block: int, db: Connection) -> bool:
    # What is not indexed yet is read whole.
    if block >= log_index.end(db):
        return True
    terms, times = log_index.read(db, block, certain=True)
    span = min(times, default=math.inf), max(times, default=0.0)
    return bool(db.execute(_SOUND, (block, *span, BLOCK, terms)).fetchall())


def _drop(db: Connection) -> None:
    db.execute("DELETE FROM audit_terms")
    db.execute("DELETE FROM audit_blocks")
