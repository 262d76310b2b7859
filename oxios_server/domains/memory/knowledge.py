"""A kernel's stores of spaces, memories and personas."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from typing import Self

from oxios_server.core.context import Core
from oxios_server.domains.memory.meaning import Meaning
from oxios_server.domains.memory.store import SqlDatabase
from oxios_server.domains.memory.store.database import Database
from oxios_server.domains.memory.store.memories import SqlMemories
from oxios_server.domains.memory.store.personas import SqlPersonas
from oxios_server.domains.memory.store.spaces import SqlSpaces


@dataclass(frozen=True)
class Knowledge:
    spaces: SqlSpaces
    memories: SqlMemories
    personas: SqlPersonas
    meaning: Meaning

    @classmethod
    def open(cls, core: Core) -> Self:
        """In the home. A node is given one on its database instead."""
        return cls.on(core.on_close.enter_context(closing(Database(core.home))))

    @classmethod
    def on(cls, database: SqlDatabase) -> Self:
        memories = SqlMemories(database)
        return cls(SqlSpaces(database), memories, SqlPersonas(database), Meaning(memories))
