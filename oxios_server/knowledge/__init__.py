"""Spaces, memories and personas: who may reach which, and how memories are ranked."""

from __future__ import annotations

from dataclasses import dataclass

from oxios_server.knowledge.meaning import Meaning
from oxios_server.store.knowledge import MemoryStore, PersonaStore, SpaceStore
from oxios_server.store.knowledge.database import Database
from oxios_server.store.knowledge.memories import SqliteMemories
from oxios_server.store.knowledge.personas import SqlitePersonas
from oxios_server.store.knowledge.spaces import SqliteSpaces


@dataclass(frozen=True)
class Knowledge:
    """A kernel's own."""

    spaces: SpaceStore
    memories: MemoryStore
    personas: PersonaStore
    meaning: Meaning

    @classmethod
    def in_sqlite(cls, database: Database) -> Knowledge:
        memories = SqliteMemories(database)
        return cls(SqliteSpaces(database), memories, SqlitePersonas(database), Meaning(memories))
