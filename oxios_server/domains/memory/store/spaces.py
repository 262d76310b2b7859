"""Spaces in SQL. None is ever deleted, so a name keeps its key."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

from oxios.errors import Conflict
from oxios.v1.space_pb2 import Space
from oxios_server.core.store.connection import Connection
from oxios_server.domains.memory.store import SqlDatabase


def key_of(db: Connection, name: str) -> int:
    """0, which holds nothing, for a space that is not stored."""
    row = db.execute("SELECT key FROM spaces WHERE name = ?", (name,)).fetchone()
    return row[0] if row else 0


def check_writable(db: Connection, name: str) -> None:
    if _archived(db, name):
        raise Conflict(f"the space {name} is archived", remedy="restore it to change it")


def _archived(db: Connection, name: str) -> bool:
    above = json.dumps(list(itertools.accumulate(name.split("/"), "{}/{}".format)))
    query = "SELECT 1 FROM json_each(?) CROSS JOIN spaces WHERE name = value AND archived = 1"
    return bool(db.execute(query, (above,)).fetchall())


def writable_key(database: SqlDatabase, db: Connection, name: str, payer: str) -> int:
    """Stores the space if it is new."""
    check_writable(db, name)
    if not key_of(db, name):
        database.charge(db, payer, spaces=1)
        query = "INSERT INTO spaces (name, description, created) VALUES (?, '', ?)"
        db.execute(query, (name, time.time()))
    return key_of(db, name)


@dataclass(frozen=True)
class SqlSpaces:
    _database: SqlDatabase

    def create(self, name: str, description: str, payer: str) -> None:
        with self._database.writing() as db:
            if key_of(db, name):
                raise Conflict(f"the space {name} exists already")
            key = writable_key(self._database, db, name, payer)
            db.execute("UPDATE spaces SET description = ? WHERE key = ?", (description, key))

    def get(self, name: str) -> Space:
        """With no `created` if it has not been stored. It is `archived` if one above it is."""
        query = "SELECT description, memories, created FROM spaces WHERE name = ?"
        with self._database.reading() as db:
            description, memories, created = db.execute(query, (name,)).fetchone() or ("", 0, 0)
            archived = _archived(db, name)
        space = Space(name=name, description=description, archived=archived, memories=memories)
        if created:
            space.created.FromSeconds(int(created))
        return space

    def names(self, within: Sequence[str], after: str, limit: int) -> list[str]:
        """The stored spaces at or beneath these, in order. `*` is above all."""
        query = """SELECT name FROM spaces WHERE name > ? AND EXISTS (
            SELECT 1 FROM json_each(?) WHERE value = '*' OR instr(name || '/', value || '/') = 1)
            ORDER BY name LIMIT ?"""
        with self._database.reading() as db:
            return [name for (name,) in db.execute(query, (after, json.dumps(within), limit))]

    def set_archived(self, name: str, archived: bool) -> None:
        with self._database.writing() as db:
            db.execute("UPDATE spaces SET archived = ? WHERE name = ?", (archived, name))
            if not archived and _archived(db, name):
                raise Conflict(f"cannot restore {name}: a space above it is archived")
