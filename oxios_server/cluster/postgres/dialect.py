"""Makes the shared SQL, and its values, fit for PostgreSQL."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_PLACEHOLDER = re.compile(r"\?|(?<!:):([a-z_]+)")


@lru_cache(maxsize=512)
def _numbered(query: str) -> tuple[str, tuple[str, ...]]:
    names: list[str] = []

    def number(match: re.Match[str]) -> str:
        names.append(match[1])
        return f"${len(names)}"

    return _PLACEHOLDER.sub(number, query), tuple(names)


def statement(query: str, values: Any) -> tuple[str, list[Any]]:
    """From `?` or `:name` to `$1`."""
    text, names = _numbered(query)
    ordered = [values[name] for name in names] if isinstance(values, Mapping) else values
    return text, [stored(value) for value in ordered]


def stored(value: Any) -> Any:
    """Its text cannot hold NUL, so that is escaped, in a way that keeps the order of texts."""
    if isinstance(value, str):
        return value.replace("\1", "\1\3").replace("\0", "\1\2")
    return int(value) if isinstance(value, bool) else value


def loaded(value: Any) -> Any:
    if isinstance(value, str) and "\1" in value:
        return value.replace("\1\2", "\0").replace("\1\3", "\1")
    return value
