"""Personas in SQL."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

from oxios.errors import Conflict
from oxios_server.domains.memory.store import Persona, SqlDatabase

_SELECT = "SELECT owner, name, prompt, role, description FROM"


@dataclass(frozen=True)
class SqlPersonas:
    _database: SqlDatabase

    def create(self, persona: Persona, payer: str) -> None:
        query = "INSERT INTO personas VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        with self._database.writing() as db:
            if not db.execute(query, (*astuple(persona), payer)).rowcount:
                raise Conflict(f"the persona {persona.name} exists already", remedy="update it")
            self._database.charge(db, payer, personas=1)

    def update(self, owner: str, name: str, changes: Mapping[str, str]) -> bool:
        query = """UPDATE personas SET prompt = coalesce(?, prompt), role = coalesce(?, role),
            description = coalesce(?, description) WHERE owner = ? AND name = ?"""
        values = [changes.get(field) for field in ("prompt", "role", "description")]
        with self._database.writing() as db:
            return bool(db.execute(query, (*values, owner, name)).rowcount)

    def delete(self, owner: str, name: str) -> bool:
        query = "DELETE FROM personas WHERE owner = ? AND name = ? RETURNING payer"
        with self._database.writing() as db:
            deleted = db.execute(query, (owner, name)).fetchall()
            for (payer,) in deleted:
                self._database.charge(db, payer, personas=-1)
        return bool(deleted)

    def get(self, owners: Sequence[str], name: str) -> Persona | None:
        """That of the first of these owners who has one of this name."""
        return self._one(
            "json_each(?) CROSS JOIN personas WHERE owner = value AND name = ?"
            " ORDER BY key LIMIT 1",
            *(json.dumps(owners), name),
        )

    def names(self, owners: Sequence[str], after: str, limit: int) -> list[str]:
        query = """SELECT DISTINCT name FROM json_each(?) CROSS JOIN personas
            WHERE owner = value AND name > ? ORDER BY name LIMIT ?"""
        with self._database.reading() as db:
            return [name for (name,) in db.execute(query, (json.dumps(owners), after, limit))]

    def active(self, link: str) -> Persona | None:
        return self._one("active_personas JOIN personas USING (owner, name) WHERE link = ?", link)

    def set_active(self, link: str, persona: Persona | None) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM active_personas WHERE link = ?", (link,))
            if persona:
                db.execute(
                    """INSERT INTO active_personas
                    SELECT ?, owner, name FROM personas WHERE owner = ? AND name = ?""",
                    (link, persona.owner, persona.name),
                )

    def _one(self, source: str, *values: object) -> Persona | None:
        with self._database.reading() as db:
            rows = db.execute(f"{_SELECT} {source}", values).fetchall()
        return Persona(*rows[0]) if rows else None
