"""Memories in SQL.

A memory's place is its space's key and its number in one integer, so a space is a range of rows.
Each indexed word starts with the space's key, so a search reads nothing of any other space.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from oxios.errors import BudgetExceeded
from oxios_server.core.store.connection import Connection
from oxios_server.domains.memory.store import Filter, Frequencies, Memory, SqlDatabase
from oxios_server.domains.memory.store.spaces import check_writable, key_of, writable_key

_SPAN = 1 << 36
_SELECT = f"""SELECT id, name, text, type, tags, importance, memories.created, author, terms,
    place % {_SPAN} FROM memories CROSS JOIN spaces
    WHERE key = place / {_SPAN}"""


def _select(db: Connection, condition: str, *values: object) -> list[Memory]:
    return [
        Memory(id, space, text, type, tuple(json.loads(tags)), *rest)
        for id, space, text, type, tags, *rest in db.execute(f"{_SELECT} AND {condition}", values)
    ]


def _words(key: int, terms: Iterable[str], only: Filter) -> list[str]:
    words = [f"{key}w{term}" for term in terms]
    words += [f"{key}g{tag.encode().hex()}" for tag in only.tags]
    words += [f"{key}i"] if only.important else []
    return [*words, f"{key}t{only.type}"] if only.type else words


def _indexed(key: int, memory: Memory) -> list[str]:
    terms = dict.fromkeys(memory.terms.split())
    return _words(key, terms, Filter(memory.type, memory.tags, memory.importance > 0.5))


def _numbered(db: Connection, key: int, numbers: Collection[int]) -> list[Memory]:
    places = json.dumps([key * _SPAN + number for number in numbers])
    among = "place IN (SELECT CAST(value AS BIGINT) FROM json_each(?))"
    return _select(db, f"{among} ORDER BY place DESC", places)


def postings(db: Connection) -> Iterator[tuple[str, int]]:
    """Every indexed word with its place, to build another index from."""
    for (key,) in db.execute("SELECT key FROM spaces").fetchall():
        for memory in _select(db, "place > ? AND place < ?", key * _SPAN, (key + 1) * _SPAN):
            yield from ((word, key * _SPAN + memory.number) for word in _indexed(key, memory))


def _size(memory: Memory) -> int:
    return len("".join([memory.text, *memory.tags]).encode())


@dataclass(frozen=True)
class SqlMemories:
    _database: SqlDatabase

    def add(self, memories: Sequence[Memory], payer: str) -> None:
        """Stores their space too, if it is new."""
        with self._database.writing() as db:
            keys = {
                space: writable_key(self._database, db, space, payer)
                for space in {memory.space for memory in memories}
            }
            size = sum(map(_size, memories))
            self._database.charge(db, payer, memories=len(memories), bytes=size)
            for memory in memories:
                self._insert(db, keys[memory.space], memory, payer)

    def get(self, id: str) -> Memory | None:
        with self._database.reading() as db:
            return next(iter(_select(db, "id = ?", id)), None)

    def remove(self, id: str, space: str) -> bool:
        """False if it is not in that space."""
        with self._database.writing() as db:
            for memory in _select(db, "id = ? AND name = ?", id, space):
                check_writable(db, space)
                payer = self._delete(db, key_of(db, space), memory)
                self._database.charge(db, payer, memories=-1, bytes=-_size(memory))
                return True
        return False

    def move(self, source: str, target: str, payer: str, limit: int) -> int:
        """Moves the oldest, if the target has room for all. Moving fewer archives the source."""
        with self._database.writing() as db:
            check_writable(db, source)
            old, new = key_of(db, source), writable_key(self._database, db, target, payer)
            query = "SELECT sum(memories) FROM spaces WHERE key IN (?, ?)"
            self._check_room(target, db.execute(query, (old, new)).fetchone()[0])
            oldest = "place > ? AND place < ? ORDER BY place LIMIT ?"
            batch = _select(db, oldest, old * _SPAN, (old + 1) * _SPAN, limit)
            # Not in turns: FTS5 writes out its buffer whenever the row ids step back.
            payers = [self._delete(db, old, memory) for memory in batch]
            for memory, paid in zip(batch, payers, strict=True):
                self._insert(db, new, replace(memory, space=target), paid)
            if len(batch) < limit:
                db.execute("UPDATE spaces SET archived = 1 WHERE key = ?", (old,))
        return len(batch)

    def latest(self, space: str, only: Filter, before: int | None, limit: int) -> list[Memory]:
        before = _SPAN if before is None else min(before, _SPAN)
        with self._database.reading() as db:
            key = key_of(db, space)
            if words := _words(key, (), only):
                return _numbered(db, key, self._matching(db, key, words, before, limit))
            page = "place > ? AND place < ? ORDER BY place DESC LIMIT ?"
            return _select(db, page, key * _SPAN, key * _SPAN + before, limit)

    def numbered(self, space: str, numbers: Collection[int]) -> list[Memory]:
        with self._database.reading() as db:
            return _numbered(db, key_of(db, space), numbers)

    def frequencies(self, space: str, terms: Collection[str]) -> Frequencies:
        with self._database.reading() as db:
            query = "SELECT key, memories, length FROM spaces WHERE name = ?"
            key, memories, length = db.execute(query, (space,)).fetchone() or (0, 0, 0)
            counts = self._database.counts(db, _words(key, terms, Filter()))
        having = {term: count for term, count in zip(terms, counts, strict=True) if count}
        return Frequencies(memories, length / (memories or 1), having)

    def having(self, space: str, terms: Collection[str], only: Filter, limit: int) -> list[int]:
        """The numbers of the latest memories that have all the terms and pass the filter."""
        with self._database.reading() as db:
            key = key_of(db, space)
            return self._matching(db, key, _words(key, terms, only), _SPAN, limit)

    def unembedded(self, space: str, embedder: str, limit: int) -> list[Memory]:
        """The memories after the last one that has a vector, in order."""
        with self._database.reading() as db:
            start = key_of(db, space) * _SPAN
            (last,) = db.execute(
                """SELECT place FROM vectors WHERE place > ? AND place < ? AND embedder = ?
                ORDER BY place DESC LIMIT 1""",
                (start, start + _SPAN, embedder),
            ).fetchone() or (start,)
            page = "place > ? AND place < ? ORDER BY place LIMIT ?"
            return _select(db, page, last, start + _SPAN, limit)

    def add_vectors(self, space: str, embedder: str, vectors: Mapping[int, bytes]) -> None:
        with self._database.writing() as db:
            start = key_of(db, space) * _SPAN
            db.executemany(
                """INSERT INTO vectors SELECT place, ?, ? FROM memories WHERE place = ?
                ON CONFLICT DO NOTHING""",
                [(embedder, vector, start + number) for number, vector in vectors.items()],
            )

    def vectors(self, space: str, embedder: str, after: int, limit: int) -> dict[int, bytes]:
        """By number, in order."""
        query = f"""SELECT place % {_SPAN}, vector FROM vectors
            WHERE place > ? AND place < ? AND embedder = ? ORDER BY place LIMIT ?"""
        with self._database.reading() as db:
            start = key_of(db, space) * _SPAN
            return dict(db.execute(query, (start + after, start + _SPAN, embedder, limit)))

    def _matching(
        self, db: Connection, key: int, words: list[str], before: int, limit: int
    ) -> list[int]:
        places = self._database.matching(db, words, key * _SPAN + before, limit)
        return [place % _SPAN for place in places]

    def _check_room(self, space: str, count: int) -> None:
        if count > (most := self._database.capacity.memories_in_a_space):
            raise BudgetExceeded(
                f"the space {space} can hold at most {most} memories", missing="memories"
            )

    def _insert(self, db: Connection, key: int, memory: Memory, payer: str) -> None:
        db.execute(
            """UPDATE spaces SET last_number = last_number + 1, memories = memories + 1,
            length = length + ? WHERE key = ?""",
            (len(memory.terms), key),
        )
        [(number, count)] = db.execute(
            "SELECT last_number, memories FROM spaces WHERE key = ?", (key,)
        )
        self._check_room(memory.space, count)
        place = key * _SPAN + number
        db.execute(
            """INSERT INTO memories VALUES (
            :place, :id, :type, :tags, :importance, :created, :author, :payer, :text, :terms)""",
            {**vars(memory), "place": place, "payer": payer, "tags": json.dumps(memory.tags)},
        )
        self._database.index(db, place, _indexed(key, memory))

    def _delete(self, db: Connection, key: int, memory: Memory) -> str:
        """Returns who paid for it."""
        place = key * _SPAN + memory.number
        [(payer,)] = db.execute("SELECT payer FROM memories WHERE place = ?", (place,))
        db.execute("DELETE FROM memories WHERE place = ?", (place,))
        self._database.unindex(db, place, _indexed(key, memory))
        db.execute(
            "UPDATE spaces SET memories = memories - 1, length = length - ? WHERE key = ?",
            (len(memory.terms), key),
        )
        return str(payer)
