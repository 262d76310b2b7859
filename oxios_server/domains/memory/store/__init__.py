"""Spaces, memories and personas in SQL: their rows, and what they need of a database.

Every method of a store is one transaction. It decides nothing about authority, but it does keep
what must hold inside a transaction: a write to an archived space, or a name that is taken, raises
Conflict, and a passed quota raises BudgetExceeded. `payer` is the first link of the caller's token.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from oxios.errors import BudgetExceeded
from oxios_server.core.store.connection import Connection


@dataclass(frozen=True)
class Capacity:
    """What the tokens under one first link may store together: narrowing must not multiply it."""

    memories: int = 100_000
    bytes: int = 64 << 20
    spaces: int = 1000
    personas: int = 256
    # Whoever wrote them.
    memories_in_a_space: int = 200_000


@dataclass(frozen=True)
class Memory:
    id: str
    space: str
    text: str
    type: str
    tags: tuple[str, ...]
    importance: float
    created: float
    author: str
    # Its index terms, each with a blank on both sides.
    terms: str
    # Rises within a space, and is never used again.
    number: int = 0


@dataclass(frozen=True)
class Filter:
    type: str = ""
    tags: tuple[str, ...] = ()
    # Only those whose importance is above 0.5.
    important: bool = False


@dataclass(frozen=True)
class Frequencies:
    """Of one space alone, so that no ranking tells of another."""

    memories: int
    # The mean length of `Memory.terms`.
    length: float
    # How many memories have each term. Terms that none has are left out.
    having: Mapping[str, int]


@dataclass(frozen=True)
class Persona:
    # A link's id, or empty for a shared persona.
    owner: str
    name: str
    prompt: str = ""
    role: str = ""
    description: str = ""


class SqlDatabase(ABC):
    """Transactions, and an index from words to the places of memories."""

    capacity = Capacity()

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def writing(self) -> AbstractContextManager[Connection]:
        """One at a time."""

    @abstractmethod
    def index(self, db: Connection, place: int, words: Sequence[str]) -> None: ...

    @abstractmethod
    def unindex(self, db: Connection, place: int, words: Sequence[str]) -> None: ...

    @abstractmethod
    def matching(self, db: Connection, words: Sequence[str], before: int, limit: int) -> list[int]:
        """The highest places that have all the words. It is quickest with the rarest first."""

    @abstractmethod
    def counts(self, db: Connection, words: Sequence[str]) -> list[int]:
        """How many places have each word."""

    def charge(self, db: Connection, payer: str, **amounts: int) -> None:
        """By the field names of Capacity. A negative amount gives room back."""
        for kind, amount in amounts.items():
            [(total,)] = db.execute(
                """INSERT INTO stored VALUES (?, ?, ?) ON CONFLICT (payer, kind)
                DO UPDATE SET amount = stored.amount + excluded.amount RETURNING amount""",
                (payer, kind, amount),
            )
            if amount > 0 and total > (most := getattr(self.capacity, kind)):
                raise BudgetExceeded(
                    f"a minted token and those derived from it can store at most {most} {kind}",
                    missing=kind,
                )
