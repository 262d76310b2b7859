"""The way on for a home whose state is lost: a new key, under which no earlier token works.

It needs no token, since whoever can write the home's files is its owner.
"""

from __future__ import annotations

import os
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from oxios.errors import OxiosError
from oxios_server.config import Config
from oxios_server.core.account import record_body
from oxios_server.core.home import Home, StateLost
from oxios_server.core.key_ring import NO_KEYS, Ring
from oxios_server.core.keys import KEYS, OWNER, Keys, write_credential
from oxios_server.core.store import pending, watermark
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.core.store.watermark import Watermark
from oxios_server.ops.backup.contents import REPLACED, STATE
from oxios_server.state import open_state


@dataclass(frozen=True)
class Recovered:
    key: str
    stopped: int
    # The damaged files, under their new names.
    set_aside: list[Path]


def loss(home: Home, config: Config) -> str:
    """What keeps the home from working, if recovery is the cure. It reads the whole store."""
    try:
        keys = Keys(home, pinned=not config.database)
        with open_state(home, keys, sync=False, database=config.database) as state:
            keys.owner()
            if isinstance(state.store, SqliteStore):
                state.store.check_whole()
    except StateLost as error:
        return error.message
    return ""


def recover(home: Home, config: Config, cause: str) -> Recovered:
    files = _Files(home)
    with home.locked():
        files.mend_node() if config.database else files.start_afresh()
    keys = Keys(home, pinned=not config.database)
    with open_state(home, keys, sync=True, database=config.database, recovering=True) as state:
        key, owner = keys.ring.current, keys.owner()
        facts = {"key": key, "grace_seconds": 0, "owner": owner.id, "recovery": cause}
        with suppress(OxiosError):
            state.store.append(record_body("rotate", "", (), **facts))
        return Recovered(key, state.peers.stop_revoked(), files.set_aside)


class _Files:
    """What is sound is kept, and what is damaged is renamed."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._stamp = time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(2).hex()
        self.set_aside: list[Path] = []

    def start_afresh(self) -> None:
        mark, ring = self._watermark(), self._ring()
        own = {"", *ring.names, *([mark.store] if mark else ())}
        store = self._store(own if ring is not NO_KEYS or mark else None)
        # The keys first: whatever a crash leaves, no earlier token works.
        ring = self._new_key(ring, store or "", mark.key if mark else "")
        if store is None:
            self._move(STATE, f"{STATE}-wal", f"{STATE}-shm")
        with closing(pending.Pending(self._home)) as log:
            log.reopen()
            try:
                log.revoked()
            except StateLost:
                self._move(pending.NAME)
        with self._open(create=True) as opened:
            id = store or self._home.with_room(lambda: opened.identify(ring.current))
        # Last, since a running kernel takes it as the sign to open the store again.
        watermark.write(self._home, Watermark(ring.current, id))

    def mend_node(self) -> None:
        """Enough for the home to join its database, where the rotation is then made."""
        mark = self._watermark()
        if mark is None:
            self._move(watermark.NAME)
        if self._ring() is NO_KEYS:
            self._new_key(NO_KEYS, mark.key if mark else "")
        if self._store(None) is None:
            self._move(STATE, f"{STATE}-wal", f"{STATE}-shm")
        if (self._home.path / OWNER).is_dir():
            self._move(OWNER)

    def _new_key(self, ring: Ring, *known: str) -> Ring:
        """Names that the home knew stay known, so that their tokens are told of the rotation."""
        now = time.time()
        ends = {**{name: now for name in known if name}, **ring.ends}
        ring = Ring(ring.current, ring.secrets, ends).turned(now, 0)
        if (self._home.path / OWNER).is_dir():
            self._move(OWNER)
        self._home.write(KEYS, ring.encode())
        write_credential(self._home, ring)
        return ring

    def _watermark(self) -> Watermark | None:
        try:
            return watermark.read(self._home)
        except StateLost:
            return None

    def _ring(self) -> Ring:
        path = self._home.path / KEYS
        try:
            return Ring.decode(path.read_bytes(), path)
        except (StateLost, FileNotFoundError, IsADirectoryError):
            self._move(KEYS)
            return NO_KEYS

    def _store(self, own: set[str] | None) -> str | None:
        """Its id, or None if it is of no use."""
        try:
            with self._open(create=False) as store:
                store.check_whole()
                id = store.identity()
        except StateLost:
            return None
        return id if own is None or id in own else None

    def _open(self, *, create: bool) -> closing[SqliteStore]:
        path = self._home.path / STATE
        return closing(self._home.with_room(lambda: SqliteStore(path, create=create)))

    def _move(self, *names: str) -> None:
        for path in (self._home.path / name for name in names):
            if os.path.lexists(path):
                aside = path.with_name(f"{REPLACED}{self._stamp}-{path.name}")
                self.set_aside.append(path.rename(aside))
