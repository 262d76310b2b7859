"""What the shared SQL needs of a database: a part of sqlite3's interface, and its placeholders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Protocol


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, query: str, values: Any = ..., /) -> Cursor: ...

    def executemany(self, query: str, rows: Iterable[Any], /) -> object: ...
