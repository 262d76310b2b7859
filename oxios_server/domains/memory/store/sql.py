"""What the SQL for spaces, memories and personas needs of its database."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

from oxios.errors import BudgetExceeded
from oxios_server.core.store.connection import Connection
from oxios_server.domains.memory.store import Capacity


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
