"""The cache of compiled Wasm, which kernels that share a home also share."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, BinaryIO

from oxios_sandbox.descriptors import try_lock

MAX_CACHE_BYTES = 2 << 30
# Smaller files are hashed in about the time that it takes to look them up.
_WORTH_REMEMBERING = 1 << 20
# A file that changed this recently could change again and keep its timestamps.
_SETTLED_SECONDS = 2
_POLL_SECONDS = 0.05


class Cache:
    """It holds native code: no guest may reach `folder`. Anything in it can be deleted."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find(self, name: str) -> BinaryIO | None:
        with suppress(FileNotFoundError):
            os.utime(path := f"{self._folder}/{name}")
            return open(path, "rb")
        return None

    def made(
        self, name: str, make: Callable[[IO[bytes]], object], waiting: Callable[[], None]
    ) -> BinaryIO:
        """Only one caller makes an entry. The others call `waiting`, which may raise."""
        if found := self.find(name):
            return found
        os.makedirs(self._folder, 0o700, exist_ok=True)
        with self._turn(name, waiting):
            if found := self.find(name):
                return found
            self._trim()
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix="new-") as new:
                make(new)
                new.flush()
                os.fsync(new.fileno())
                with suppress(FileExistsError):
                    os.link(new.name, f"{self._folder}/{name}")
            return open(f"{self._folder}/{name}", "rb")

    def recall(self, status: os.stat_result) -> str | None:
        """What was remembered of a large file, if it has not changed since."""
        with suppress(OSError):
            return os.readlink(self._note(status)) if status.st_size > _WORTH_REMEMBERING else None
        return None

    def remember(self, status: os.stat_result, looked: float, key: str) -> None:
        """`status` was taken at the time `looked`, before the file was read."""
        if status.st_size > _WORTH_REMEMBERING and status.st_ctime < looked - _SETTLED_SECONDS:
            with suppress(OSError):
                os.symlink(key, self._note(status))

    def _note(self, status: os.stat_result) -> str:
        facts = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        return f"{self._folder}/seen-{hashlib.sha256(repr(facts).encode()).hexdigest()}"

    @contextmanager
    def _turn(self, name: str, waiting: Callable[[], None]) -> Iterator[None]:
        """The lock only saves work: two callers that made one entry would do no harm."""
        with open(path := f"{self._folder}/lock-{name}", "ab") as lock:
            while not try_lock(lock.fileno()):
                waiting()
                time.sleep(_POLL_SECONDS)
            try:
                yield
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(path)

    def _trim(self) -> None:
        with suppress(FileNotFoundError):
            files = [(e.stat(follow_symlinks=False), e.path) for e in os.scandir(self._folder)]
            total = 0
            for found, path in sorted(files, key=lambda file: -file[0].st_mtime):
                # Each entry counts for something, so that their number is bounded too.
                total += max(found.st_size, 1 << 16)
                if total > MAX_CACHE_BYTES:
                    os.unlink(path)
