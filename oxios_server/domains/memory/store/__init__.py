"""The vtables for spaces, memories and personas.

Every method is one transaction. The store decides nothing about authority, but it does keep what
must hold inside a transaction: a write to an archived space, or a name that is taken, raises
Conflict, and a passed quota raises BudgetExceeded.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol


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
class Space:
    name: str
    description: str = ""
    # It or a space above it.
    archived: bool = False
    memories: int = 0
    # 0 if it has not been stored.
    created: float = 0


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


class SpaceStore(Protocol):
    """`payer` is the first link of the caller's token."""

    def create(self, name: str, description: str, payer: str) -> None: ...

    def get(self, name: str) -> Space: ...

    def names(self, within: Sequence[str], after: str, limit: int) -> list[str]:
        """The stored spaces at or beneath these, in order. `*` is above all."""

    def set_archived(self, name: str, archived: bool) -> None: ...


class MemoryStore(Protocol):
    def add(self, memories: Sequence[Memory], payer: str) -> None:
        """Stores their space too, if it is new."""

    def get(self, id: str) -> Memory | None: ...

    def remove(self, id: str, space: str) -> bool:
        """False if it is not in that space."""

    def move(self, source: str, target: str, payer: str, limit: int) -> int:
        """Moves the oldest, if the target has room for all. Moving fewer archives the source."""

    def latest(self, space: str, only: Filter, before: int | None, limit: int) -> list[Memory]: ...

    def numbered(self, space: str, numbers: Collection[int]) -> list[Memory]: ...

    def frequencies(self, space: str, terms: Collection[str]) -> Frequencies: ...

    def having(self, space: str, terms: Collection[str], only: Filter, limit: int) -> list[int]:
        """The numbers of the latest memories that have all the terms and pass the filter."""

    def unembedded(self, space: str, embedder: str, limit: int) -> list[Memory]:
        """The memories after the last one that has a vector, in order."""

    def add_vectors(self, space: str, embedder: str, vectors: Mapping[int, bytes]) -> None: ...

    def vectors(self, space: str, embedder: str, after: int, limit: int) -> dict[int, bytes]:
        """By number, in order."""


class PersonaStore(Protocol):
    def create(self, persona: Persona, payer: str) -> None: ...

    def update(self, owner: str, name: str, changes: Mapping[str, str]) -> bool: ...

    def delete(self, owner: str, name: str) -> bool: ...

    def get(self, owners: Sequence[str], name: str) -> Persona | None:
        """That of the first of these owners who has one of this name."""

    def names(self, owners: Sequence[str], after: str, limit: int) -> list[str]: ...

    def active(self, link: str) -> Persona | None: ...

    def set_active(self, link: str, persona: Persona | None) -> None: ...
