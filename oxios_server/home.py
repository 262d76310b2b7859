"""The home: the folder that holds a kernel's state. Several kernels may share one."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oxios import _address
from oxios.errors import InvalidRequest, Unavailable


class Home:
    def __init__(self, path: str | None = None) -> None:
        self.spelling = _address.home(path)
        try:
            os.makedirs(self.spelling, 0o700, exist_ok=True)
        except OSError as error:
            raise InvalidRequest(
                f"cannot use {self.spelling} as the home: {error.strerror}"
            ) from None
        self.path = Path(os.path.realpath(self.spelling))
        if self.path.stat().st_uid != os.geteuid():
            raise InvalidRequest(f"the home {self.path} belongs to another user")

    def folder(self, name: str) -> Path:
        path = self.path / name
        path.mkdir(0o700, parents=True, exist_ok=True)
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other kernels out while something is made for the first time."""
        fd = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(fd)


def write_private(path: Path, data: bytes) -> None:
    """Replaces a file whole, with mode 0600, and returns once it is on disk."""
    import tempfile

    fd, temporary = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(fd)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def read_private(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_mode & 0o077:
            raise Unavailable(f"other users can read {path}", remedy=f"run: chmod 600 {path}")
        return file.read()
