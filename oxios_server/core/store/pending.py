"""Revocations and audit records that the database could not take, as on a full disk.

They wait in a file whose space was allocated beforehand: lines of JSON, and then zeros. Every
kernel of the home reads it before it admits a call, and the first that can write moves it into the
database.
"""

from __future__ import annotations

import fcntl
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from oxios.errors import Unavailable
from oxios_server.core.home import Home, HomeFull, StateLost, preallocate, sync_folder
from oxios_server.core.store import Claim

NAME = "pending.log"
_BYTES = 512 << 10
# Each of a tree's first levels has a share of its own, for a few revocations.
_LEVELS, _LEVEL_BYTES = 4, 2 << 10
_EMPTY = (b"", b"\0")


@dataclass(frozen=True)
class Entry:
    # Whose share it counts against. See `_shares`.
    tree: str
    record: str
    revoked: str = ""

    def encode(self) -> bytes:
        return json.dumps({"version": 1, **vars(self)}).encode() + b"\n"


def _shares(claim: Claim) -> Iterator[tuple[str, int, int]]:
    """Each share that it may use: its name, its size, and how full the file may be afterwards."""
    if not claim.tree:
        yield "", _BYTES if claim.stops else _BYTES // 8, _BYTES - 1
        return
    yield claim.tree, _BYTES // (4 if claim.stops else 8), _BYTES // 2
    # Neither its own descendants nor a few other trees can keep a token from revoking.
    if 0 < claim.level <= _LEVELS:
        yield f"{claim.tree}/{claim.level}", _LEVEL_BYTES, _BYTES * 3 // 4


class Pending:
    def __init__(self, home: Home) -> None:
        self._home, self._path = home, home.path / NAME
        self._lock = threading.Lock()
        # A home that has never had room for the file has nothing in it.
        self._fd = os.open(os.devnull, os.O_RDONLY)

    def prepare(self) -> None:
        """Makes the file if there is room. Call it with the home locked."""
        new = not self._path.exists()
        with suppress(OSError):
            preallocate(self._path, _BYTES)
            if new:
                sync_folder(self._home.path)
        self.reopen()

    def reopen(self) -> None:
        """In case another kernel has made the file, or made it anew."""
        with self._lock, suppress(FileNotFoundError):
            if not os.path.samestat(os.stat(self._path), os.fstat(self._fd)):
                fd = os.open(self._path, os.O_RDWR)
                os.dup2(fd, self._fd, inheritable=False)
                os.close(fd)

    def __bool__(self) -> bool:
        return os.pread(self._fd, 1, 0) not in _EMPTY

    def revoked(self) -> set[str]:
        if not self:
            return set()
        with self._locked() as lines:
            lines = [line for line in lines if not line.endswith(b'"revoked": ""}\n')]
        return {entry.revoked for entry in self._decode(lines)}

    def add(self, claim: Claim, record: str, revoked: str) -> None:
        """Returns once it is on disk."""
        self.reopen()
        with self._locked() as lines:
            used = sum(map(len, lines))
            gone = not os.fstat(self._fd).st_nlink or not self._path.exists()
            for share, size, fullest in () if gone else _shares(claim):
                line = Entry(share, record, revoked).encode()
                start = line[: line.index(b'"record"')]
                own = sum(len(each) for each in lines if each.startswith(start))
                if len(line) <= min(size - own, fullest - used):
                    break
            else:
                raise Unavailable(
                    f"the disk is full, and {self._path} has no more room for this token",
                    remedy="free some space; the owner has a share of its own for revoking",
                )
            # A file system that never writes in place needs new blocks even for this.
            self._home.with_room(lambda: self._put(line + b"\0", used))

    @contextmanager
    def draining(self) -> Iterator[list[Entry]]:
        """The entries are gone once the block has ended without an error."""
        with self._locked() as lines:
            yield self._decode(lines)
            try:
                self._put(bytes(sum(map(len, lines)) + 1), 0)
            except OSError:
                raise HomeFull(self._path) from None

    def close(self) -> None:
        with self._lock:
            if self._fd >= 0:
                os.close(self._fd)
                self._fd = -1

    def _put(self, data: bytes, offset: int) -> None:
        while data:
            written = os.pwrite(self._fd, data, offset)
            data, offset = data[written:], offset + written
        os.fdatasync(self._fd)

    @contextmanager
    def _locked(self) -> Iterator[list[bytes]]:
        with self._lock:
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            try:
                text = os.pread(self._fd, _BYTES, 0).partition(b"\0")[0]
                # A line with no end was cut short by a crash, so nobody was told that it held.
                yield text[: text.rfind(b"\n") + 1].splitlines(keepends=True)
            finally:
                fcntl.flock(self._fd, fcntl.LOCK_UN)

    def _decode(self, lines: list[bytes]) -> list[Entry]:
        try:
            stored = [json.loads(line) for line in lines]
            if any(each.pop("version") != 1 for each in stored):
                raise Unavailable(f"{self._path} has a newer format", remedy="upgrade oxios")
            return [Entry(**each) for each in stored]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StateLost(f"{self._path} is damaged") from None
