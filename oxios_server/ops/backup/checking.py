"""Whether a copy of a home is one that a kernel could open."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from pathlib import Path

from oxios.errors import InvalidRequest, OxiosError
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys
from oxios_server.core.store import watermark
from oxios_server.core.store.local import LocalStore
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.ops.backup.contents import DATABASES, KEYS, STATE, uses_postgres


def check(copy: Path, whose: str) -> None:
    """It also brings the copy's store up to this version's format."""
    try:
        # The keys with no store would bring back every token that was ever revoked.
        for name in [KEYS] if uses_postgres(copy) else [KEYS, STATE]:
            if not (copy / name).is_file():
                raise InvalidRequest(f"{name} is missing")
        home, joined = Home(str(copy)), uses_postgres(copy)
        keys = Keys(home, pinned=not joined)
        for name in DATABASES:
            if (copy / name).exists():
                _check_database(copy / name)
        if (copy / STATE).exists():
            SqliteStore(copy / STATE, create=False).close()
        if not joined and (copy / watermark.NAME).exists():
            LocalStore(home, keys.ring.names).close()
    except OxiosError as error:
        cause = error.message.replace(f"{copy}/", "")
        raise InvalidRequest(f"{whose} is not sound: {cause}") from None


def _check_database(path: Path) -> None:
    try:
        with closing(sqlite3.connect(path)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise InvalidRequest(f"{path} is damaged ({verdict})")
