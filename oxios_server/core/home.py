"""The home: the folder that holds a kernel's state. Several kernels may share one."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from oxios._shared import addressing
from oxios.errors import InvalidRequest, Unavailable

T = TypeVar("T")
RESERVE = "reserve"
# Spare files, which hold blocks and inodes for when the disk has no others.
_SPARES, _SPARE_BYTES = 32, 32 << 10
# For rotations, which matter more than the rest of a start.
SPARES_KEPT = 6
# What a kernel needs free, beside the reserve, to be sure of starting.
_ROOM_BYTES, _ROOM_INODES = 1 << 20, 32


class StateLost(Unavailable):
    """A file that says which tokens are live is missing, damaged or not this home's own."""

    def __init__(self, message: str, remedy: str = "") -> None:
        ways_out = (
            "put the right file back, or restore a backup with: oxios restore --replace FILE;"
            " or end every token and go on under a new key with: oxios key rotate --grace 0"
        )
        super().__init__(message, remedy=remedy or ways_out)


class HomeFull(Unavailable):
    def __init__(self, path: object) -> None:
        super().__init__(
            f"cannot write {path}: the disk is full",
            remedy="free some space; revoking tokens and discarding stages still work",
        )


def is_full(error: BaseException) -> bool:
    full = (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error, HomeFull) or (isinstance(error, OSError) and error.errno in full)


def has_room(folder: Path) -> bool:
    disk = os.statvfs(folder)
    # A file system that makes inodes as it needs them reports none at all.
    inodes = not disk.f_files or disk.f_favail >= _ROOM_INODES
    return inodes and disk.f_bavail * disk.f_frsize >= _ROOM_BYTES


def config_file(home: Path, named: str | None = None) -> Path | None:
    """`named`, else OXIOS_CONFIG, else the home's config.toml, which alone may be absent."""
    named = named if named is not None else os.environ.get("OXIOS_CONFIG") or None
    file = home / "config.toml" if named is None else os.path.expanduser(named)
    return None if named is None and not os.path.lexists(file) else Path(os.path.abspath(file))


class Home:
    def __init__(self, path: str | None = None, *, config: str | None = None) -> None:
        self.named_config = config
        self.spelling = addressing.home(path)
        try:
            os.makedirs(self.spelling, 0o700, exist_ok=True)
        except OSError as error:
            raise InvalidRequest(
                f"cannot use {self.spelling} as the home: {error.strerror}"
            ) from None
        self.path = Path(os.path.realpath(self.spelling))
        if self.path.stat().st_uid != os.geteuid():
            raise InvalidRequest(f"the home {self.path} belongs to another user")

    @property
    def config_file(self) -> Path | None:
        return config_file(self.path, self.named_config)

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

    def fill_reserve(self) -> None:
        """As far as the disk allows. Call it with the home locked."""
        with suppress(OSError):
            folder = self.folder(RESERVE)
            for number in range(_SPARES):
                preallocate(f"{folder}/{number}", _SPARE_BYTES)

    def with_room(self, attempt: Callable[[], T], keep: int = 0) -> T:
        """Frees spare files, all but `keep`, for as long as `attempt` finds the disk full."""
        while True:
            try:
                return attempt()
            except (OSError, HomeFull) as error:
                if not is_full(error):
                    raise
                if len(spares := self._spares()) <= keep:
                    raise HomeFull(self.path) from None
                spares[0].unlink(missing_ok=True)

    def free_spares(self, keep: int) -> None:
        for spare in self._spares()[:-keep]:
            spare.unlink(missing_ok=True)

    def write(self, name: str, data: bytes) -> None:
        """`write_private`, also on a full disk. Call it with the home locked."""
        try:
            write_private(self.path / name, data)
        except OSError as error:
            if not is_full(error):
                raise
            # A spare file becomes this one. Were it freed first, a guest could take its place.
            self.with_room(lambda: self._write_in_spare(self.path / name, data))

    def _write_in_spare(self, path: Path, data: bytes) -> None:
        if not (spares := self._spares()):
            raise HomeFull(path)
        with spares[-1].open("r+b") as file:
            file.write(data)
            file.truncate()
            os.fchmod(file.fileno(), 0o600)
            os.fsync(file.fileno())
        spares[-1].replace(path)
        sync_folder(self.path)

    def _spares(self) -> list[Path]:
        """The largest last, since a disk that ran out may have left one short."""
        sizes = {}
        for spare in self.path.glob(f"{RESERVE}/*"):
            with suppress(FileNotFoundError):
                sizes[spare] = spare.stat().st_blocks
        return sorted(sizes, key=sizes.__getitem__)


def preallocate(path: str | Path, size: int) -> None:
    """Makes sure of a file that can later be written without taking any more of the disk."""
    # Copying a home can leave a hole in place of the blocks.
    with suppress(FileNotFoundError):
        if os.stat(path).st_blocks * 512 >= size:
            return
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        os.posix_fallocate(fd, 0, size)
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


def sync_folder(path: Path | str) -> None:
    folder = os.open(path, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def read_private(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_mode & 0o077:
            raise Unavailable(f"other users can read {path}", remedy=f"run: chmod 600 {path}")
        return file.read()
