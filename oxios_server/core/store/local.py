"""A home's own store: SQLite that fails closed when its file is lost, and stops work when full."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from oxios.errors import Unavailable
from oxios_server.core.home import Home, HomeFull, StateLost, has_room
from oxios_server.core.store import Claim, KnownLink, Link, pending, watermark
from oxios_server.core.store.pending import Pending
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.core.store.watermark import Watermark

NAME = "state.db"
_RETRY_SECONDS = 1


class LocalStore(SqliteStore):
    """Open it with the home locked. `keys` are the names of all its root keys, the current first.

    A store's id is the name of the key that was current when the home took it up.
    """

    def __init__(
        self,
        home: Home,
        keys: Sequence[str],
        *,
        sync: bool = False,
        on_health: Callable[[bool], object] = lambda healthy: None,
    ) -> None:
        self._home, self._on_health = home, on_health
        path, mark = home.path / NAME, watermark.read(home)
        if mark and mark.joined:
            raise StateLost(
                f"{home.path}/database.json is missing, and this home's state is in a database"
            )
        self._files = os.fsencode(path), os.fsencode(f"{path}-wal")
        self._pending_file = os.fsencode(home.path / pending.NAME)
        self._paying = threading.Lock()
        # What could not be written when its work ended.
        self._owed: deque[Callable[[], None]] = deque()
        self._pending, self._retry_at = Pending(home), 0.0
        try:
            super().__init__(path, sync=sync, create=mark is not None and not mark.store)
        except BaseException:
            self._pending.close()
            raise
        try:
            self._take_up(mark, keys)
        except BaseException:
            self._pending.close()
            super().close()
            raise

    def _take_up(self, mark: Watermark | None, keys: Sequence[str]) -> None:
        self._id = self.identity()
        if not (mark and mark.store):
            if self._id not in ("", *keys):
                raise StateLost(f"{self._path} and keys.json are from different homes")
            self._id = self._id or self.identify(keys[0])
            mark = Watermark(keys[0], self._id)
            watermark.write(self._home, mark)
        self._compare(mark)
        self._pending.prepare()
        self._seen = self._look()
        self._pending.revoked()
        with suppress(Unavailable):
            self.catch_up()

    def admit(self, links: Sequence[Link], record: str, *, counted: bool) -> bool:
        self._check()
        return super().admit(links, record, counted=counted)

    def append(self, record: str) -> None:
        self.catch_up()
        super().append(record)

    def postpone(self, claim: Claim, record: str, revoked: str = "") -> bool:
        self._check()
        self._pending.add(claim, record, revoked)
        if revoked:
            watermark.advance(self._home, self._id, postponed=revoked)
        return True

    def revoke(self, link: str, record: str) -> None:
        self._check()
        super().revoke(link, record)
        watermark.advance(self._home, self._id, revoked=link)

    def revoked_among(self, links: Collection[str]) -> set[str]:
        self._check()
        return self._revoked_anywhere(links)

    def _revoked_anywhere(self, links: Collection[str]) -> set[str]:
        self._pending.reopen()
        # In this order, since an entry reaches the database before it leaves the file.
        return self._pending.revoked().intersection(links) | super().revoked_among(links)

    def settle(self, links: Sequence[Link], kind: str, difference: float, reserved: float) -> None:
        self._now_or_later(partial(super().settle, links, kind, difference, reserved))

    def free_slot(self, run: str) -> None:
        self._now_or_later(partial(super().free_slot, run))

    def close(self) -> None:
        if self._closed:
            return
        sequence = 0
        with suppress(Unavailable, OSError):
            self._check()
            with suppress(Unavailable):
                self.catch_up()
            sequence = self.last_sequence()
        super().close()
        self._pending.close()
        with suppress(OSError):
            # Or a power cut could leave the watermark ahead. The last kernel to close has synced
            # this file and removed it. SQLite holds no lock on it that closing it would drop.
            with suppress(FileNotFoundError), open(self._files[1], "rb") as log:
                os.fsync(log.fileno())
            watermark.advance(self._home, self._id, sequence=sequence)

    def _known(self, clauses: str, *values: Any) -> list[KnownLink]:
        revoked = self._pending.revoked()
        found = super()._known(clauses, *values)
        return [replace(link, revoked=True) if link.id in revoked else link for link in found]

    def _writing(self, *, sync: bool = False) -> AbstractContextManager[object]:
        self.catch_up()
        return super()._writing(sync=sync)

    def _now_or_later(self, write: Callable[[], None]) -> None:
        try:
            write()
        except Unavailable:
            self._owed.append(write)

    def catch_up(self) -> None:
        """Raises while anything is pending, so nothing is admitted past a revocation that is."""
        if self._closed:
            raise Unavailable("the kernel is stopping")
        if self._pending:
            # Or a flood of calls, each trying in vain, would hold up a revocation.
            if time.monotonic() < self._retry_at and not has_room(self._home.path):
                raise HomeFull(self._path)
            try:
                self._drain()
            except HomeFull:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                raise
        # Whoever is at it already comes back here with each write.
        if self._owed and self._paying.acquire(blocking=False):
            try:
                while self._owed:
                    self._owed[0]()
                    self._owed.popleft()
            finally:
                self._paying.release()

    def _drain(self) -> None:
        with self._pending.draining() as entries, super()._writing(sync=True):
            # A crash may have come after an earlier commit, and before the file was cleared.
            batch = hashlib.sha256(entries[0].encode() if entries else b"").hexdigest()
            done = self._one("SELECT drained FROM home WHERE batch = ?", batch) or 0
            for entry in entries[done:]:
                if entry.revoked:
                    self._revoke(entry.revoked)
                self._append(entry.record)
            self._db.execute("UPDATE home SET batch = ?, drained = ?", (batch, len(entries)))
        if revoked := [entry.revoked for entry in entries if entry.revoked]:
            watermark.advance(self._home, self._id, revoked=revoked[-1])

    def _look(self) -> tuple[int, ...]:
        """The files' inodes, what changes when the database's own is written, and then what
        changes when the pending log is replaced or emptied."""
        try:
            main, log = os.stat(self._files[0]), os.stat(self._files[1])
        except FileNotFoundError:
            return ()
        facts = main.st_ino, log.st_ino, main.st_mtime_ns, main.st_size
        try:
            waiting = os.stat(self._pending_file)
        except FileNotFoundError:
            return facts
        return *facts, waiting.st_ino, waiting.st_size

    def _check(self) -> None:
        """SQLite would go on with a file that has been deleted, or with its cache of one."""
        if (now := self._look()) == self._seen or self._closed:
            return
        try:
            mark = watermark.read(self._home)
            if mark and mark.store != self._id and not mark.joined:
                # The owner has gone on under a new key.
                self.reopen()
                self._id, now = self.identity(), self._look()
            elif now[:2] != self._seen[:2] or not now[3]:
                lost = f"{self._path} or its -wal file was deleted, emptied or replaced"
                raise StateLost(f"{lost} while this kernel ran, so stop the kernel")
            self._pending.reopen()
            self.forget_cache()
            if mark:
                self._compare(mark)
        except StateLost:
            self._on_health(False)
            raise
        self._seen = now
        self._on_health(True)

    def _compare(self, mark: Watermark) -> None:
        if (id := self.identity()) != mark.store:
            whose = "from another home, or from before this one's recovery" if id else "older"
            raise StateLost(f"{self._path} is {whose}, so revoked tokens could work again")
        forgotten = mark.revoked and not super().revoked_among([mark.revoked])
        if forgotten or self.last_sequence() < mark.sequence:
            raise StateLost(
                f"{self._path} is an older copy, or has lost its -wal file,"
                " so revoked tokens could work again"
            )
        if mark.postponed and not self._revoked_anywhere([mark.postponed]):
            raise StateLost(
                f"{self._home.path / pending.NAME} was deleted or emptied while it held"
                " revocations, so those tokens could work again"
            )
