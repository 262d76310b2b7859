"""Spaces, memories and personas in PostgreSQL. Its index is a table of words and places."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import AbstractContextManager

from oxios_server.cluster.postgres.connections import Server
from oxios_server.cluster.postgres.schema import KNOWLEDGE_LOCK
from oxios_server.core.store.connection import Connection
from oxios_server.domains.memory.store import SqlDatabase

# An index entry has room for some 2,700 bytes.
_LONGEST_WORD = 200
_WORDS = "ARRAY(SELECT value FROM json_each(?))"


def entry(word: str) -> str:
    return word if len(word) <= _LONGEST_WORD else hashlib.sha256(word.encode()).hexdigest()


def _listed(words: Sequence[str]) -> str:
    return json.dumps([entry(word) for word in words])


class PostgresKnowledge(SqlDatabase):
    def __init__(self, server: Server) -> None:
        self._reader, self._writer = server.session(), server.session()

    def reading(self) -> AbstractContextManager[Connection]:
        return self._reader.held()

    def writing(self) -> AbstractContextManager[Connection]:
        return self._writer.writing(KNOWLEDGE_LOCK)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def index(self, db: Connection, place: int, words: Sequence[str]) -> None:
        query = "INSERT INTO postings SELECT DISTINCT value, ? FROM json_each(?)"
        db.execute(query, (place, _listed(words)))

    def unindex(self, db: Connection, place: int, words: Sequence[str]) -> None:
        query = f"DELETE FROM postings WHERE word = ANY({_WORDS}) AND place = ?"
        db.execute(query, (_listed(words), place))

    def matching(self, db: Connection, words: Sequence[str], before: int, limit: int) -> list[int]:
        first, *rest = dict.fromkeys(words)
        has_rest = f"""AND ? = (SELECT count(*) FROM postings
            WHERE word = ANY({_WORDS}) AND place = first.place)"""
        [(places,)] = db.execute(
            f"""SELECT ARRAY(SELECT place FROM postings AS first WHERE word = ? AND place < ?
            {has_rest if rest else ""} ORDER BY place DESC LIMIT ?)""",
            (entry(first), before, *((len(rest), _listed(rest)) if rest else ()), limit),
        )
        return list(places)

    def counts(self, db: Connection, words: Sequence[str]) -> list[int]:
        query = """SELECT (SELECT count(*) FROM postings WHERE word = value)
            FROM json_each(?) ORDER BY key"""
        return [count for (count,) in db.execute(query, (_listed(words),))]
