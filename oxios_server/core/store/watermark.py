"""A home's note of how far its keys and its store have got, so that older ones are noticed.

It is written after what it describes is on disk, so it may lag and never leads. It has a fixed
size and is changed in place, which a full disk allows.
"""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from oxios.errors import Unavailable
from oxios_server.core.home import Home, StateLost

NAME = "watermark.json"
# One sector, which a disk writes whole or not at all.
_BYTES = 512


@dataclass(frozen=True)
class Watermark:
    # The name of the root key that was current.
    key: str
    # The id of the store, or of the database if `joined`. Empty until the home has had one.
    store: str = ""
    joined: bool = False
    # The length of the audit log, and the link that was revoked last.
    sequence: int = 0
    revoked: str = ""
    # The link whose revocation last had to wait in the pending log.
    postponed: str = ""

    def encode(self) -> bytes:
        return json.dumps({"version": 1, **vars(self)}).encode().ljust(_BYTES - 1) + b"\n"


def read(home: Home) -> Watermark | None:
    """None for a home that is new, was restored, or was made by an oxios that kept none."""
    try:
        with (home.path / NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return _decode(home, file.read(2 * _BYTES))
    except FileNotFoundError:
        return None


def write(home: Home, mark: Watermark) -> None:
    """Call it with the home locked."""
    home.write(NAME, mark.encode())


def advance(home: Home, store: str, sequence: int = 0, **changes: Any) -> None:
    """Does nothing unless the watermark is that of `store`."""

    def changed(old: Watermark) -> Watermark:
        new = replace(old, sequence=max(sequence, old.sequence), **changes)
        return new if old.store == store else old

    _update(home, changed)


def note_key(home: Home, key: str) -> None:
    """Call it with the home locked. A node's watermark keeps the key of its last revocation."""
    _update(home, lambda old: old if old.joined and old.revoked else replace(old, key=key))


def _update(home: Home, change: Callable[[Watermark], Watermark]) -> None:
    # What it would note has taken effect all the same.
    with suppress(OSError, Unavailable), (home.path / NAME).open("r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        old = _decode(home, file.read(2 * _BYTES))
        if (new := change(old)) != old:
            os.pwrite(file.fileno(), new.encode(), 0)


def _decode(home: Home, data: bytes) -> Watermark:
    try:
        stored = json.loads(data)
        if stored.pop("version") != 1:
            raise Unavailable(f"{home.path / NAME} has a newer format", remedy="upgrade oxios")
        mark = Watermark(**stored)
        if list(map(type, vars(mark).values())) != [str, str, bool, int, str, str]:
            raise ValueError
        return mark
    except (ValueError, KeyError, TypeError, AttributeError):
        raise StateLost(f"{home.path / NAME} is damaged") from None
