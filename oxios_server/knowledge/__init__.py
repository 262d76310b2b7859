"""Spaces, memories and personas: who may reach which, and how memories are ranked.

Every start of a kernel imports this file, so it leaves the rest until one of them is used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oxios_server.home import Home
    from oxios_server.knowledge.meaning import Meaning
    from oxios_server.store.knowledge import MemoryStore, PersonaStore, SpaceStore
    from oxios_server.store.knowledge.sql import SqlDatabase


@dataclass(frozen=True)
class Knowledge:
    """A kernel's own."""

    spaces: SpaceStore
    memories: MemoryStore
    personas: PersonaStore
    meaning: Meaning

    @classmethod
    def on(cls, database: SqlDatabase) -> Knowledge:
        from oxios_server.knowledge.meaning import Meaning
        from oxios_server.store.knowledge.memories import SqlMemories
        from oxios_server.store.knowledge.personas import SqlPersonas
        from oxios_server.store.knowledge.spaces import SqlSpaces

        memories = SqlMemories(database)
        return cls(SqlSpaces(database), memories, SqlPersonas(database), Meaning(memories))


@contextmanager
def knowledge_on_demand(home: Home) -> Iterator[Callable[[], Knowledge]]:
    @cache
    def knowledge() -> Knowledge:
        from oxios_server.store.knowledge.database import Database

        return Knowledge.on(opened.enter_context(closing(Database(home))))

    with ExitStack() as opened:
        yield knowledge
