"""Paging, as the list rpcs do it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from oxios.errors import InvalidRequest

T = TypeVar("T")
# Keeps a page under gRPC's usual limit of 4 MiB.
_MAX_BYTES = 3 << 20


class Paged(Protocol):
    page_size: int
    page_token: str


def size(asked: int, default: int = 20, most: int = 100) -> int:
    if asked < 0:
        raise InvalidRequest(f"cannot return {asked} results")
    return min(asked or default, most)


def number(token: str) -> int | None:
    """A page token that is a number. None for the first page."""
    if token and not (token.isascii() and token.isdigit() and len(token) < 19):
        raise InvalidRequest("page_token is not one that an earlier page gave")
    return int(token) if token else None


def page(
    fetch: Callable[[int], Iterable[T]],
    size: int,
    token: Callable[[T], object],
    weight: Callable[[T], int] = lambda item: 0,
) -> tuple[list[T], str]:
    """The items, and the next page's token. It fetches one more, to learn if there is a next.

    A page ends early once the `weight` of its items, in bytes, would make it too large.
    """
    items: list[T] = []
    room = _MAX_BYTES
    for item in fetch(size + 1):
        room -= weight(item)
        if items and (len(items) == size or room < 0):
            return items, str(token(items[-1]))
        items.append(item)
    return items, ""
