"""What the helpers that write to the storage share."""

from __future__ import annotations

import errno
import functools
import math
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from oxios.errors import Conflict, DiskFull, InvalidRequest
from oxios_sandbox import ids, linux
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains.images import limits

T = TypeVar("T")
BLOCK, CHUNK = 4096, 1 << 20
OPAQUE = "user.overlay.opaque"
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NOBODY = 65534


def quoted(name: str) -> str:
    return ascii(name if len(name) <= 120 else f"{name[:117]}...")


def _full() -> DiskFull:
    return DiskFull(
        "the disk that holds images and snapshots is too full",
        remedy="remove some, or give it more room",
    )


def explained(function: Callable[[Message, Caller], T]) -> Callable[[Message, Caller], T]:
    """For a helper's function. The system's own words for a failure quote no secret."""

    @functools.wraps(function)
    def call(request: Message, caller: Caller) -> T:
        try:
            return function(request, caller)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise _full() from None
            if not error.errno:
                raise
            raise InvalidRequest(f"a file cannot be read or made: {error.strerror}") from None

    return call


class Room:
    """Keeps the disk from filling, since the kernel's state may be on it."""

    def __init__(self, request: Message) -> None:
        self._folder, self._min_disk = request["folder"], request["min_disk"]
        self._unchecked = self._taken = 0
        # For files that may be growing as they are copied.
        self.most = math.inf

    def take(self, size: int) -> None:
        """Before each write."""
        self._unchecked, self._taken = self._unchecked - size, self._taken + size
        if self._taken > self.most:
            raise Conflict("the files are growing too fast to be copied", remedy="try again")
        if self._unchecked < 0:
            disk = os.statvfs(self._folder)
            spare = self._min_disk + min(limits.SPARE_BYTES, disk.f_blocks * disk.f_frsize // 4)
            free = disk.f_bavail * disk.f_frsize - spare - size
            inodes = disk.f_favail - min(limits.SPARE_INODES, disk.f_files // 4)
            # A file system that makes inodes as it needs them reports none at all.
            if free < 0 or (disk.f_files and inodes <= 0):
                raise _full()
            self._unchecked = min(free, CHUNK, inodes * BLOCK if disk.f_files else CHUNK) // 2


class Meta(NamedTuple):
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    mtime_ns: int = 0

    @classmethod
    def of(cls, found: os.stat_result) -> Meta:
        return cls(stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid, found.st_mtime_ns)


class NewLayer:
    """Counts what goes into a layer, and gives each file its owner, mode and time."""

    def __init__(self, request: Message) -> None:
        self.root = request["folder"] + "/root"
        self.room = Room(request)
        self._ranged: bool = request["ranged"]
        self._lasting: bool = request.get("lasting", True)
        self._most_entries: int = request["entries"]
        self._entries = self._bytes = 0
        self._owners = False
        os.umask(0o022)
        os.mkdir(self.root, 0o755)

    def count(self) -> None:
        self._entries += 1
        if self._entries > self._most_entries:
            raise InvalidRequest(f"it has over {limits.ENTRIES:,} entries")
        self.room.take(BLOCK)

    def place(self, path: str) -> str:
        """Where a path of the layer is on disk."""
        if len(os.fsencode(path)) > limits.PATH_BYTES or path.count("/") >= limits.DEPTH:
            raise InvalidRequest(
                f"{quoted(path)} is over {limits.PATH_BYTES} bytes long or {limits.DEPTH} deep"
            )
        return f"{self.root}/{path}"

    def settle(self, target: int | str, meta: Meta) -> None:
        """`target` is an open file or folder, or else the path of what cannot be opened."""
        found = os.stat(target, follow_symlinks=isinstance(target, int))
        self._bytes += max(BLOCK, found.st_blocks * 512)
        owner = [id if 0 <= id <= ids.COUNT else _NOBODY for id in (meta.uid, meta.gid)]
        self._owners |= any(owner)
        # It may have its folder's group.
        if self._ranged and owner != [found.st_uid, found.st_gid]:
            os.chown(target, *owner, follow_symlinks=isinstance(target, int))
        times = (meta.mtime_ns, meta.mtime_ns)
        if isinstance(target, int):
            os.fchmod(target, meta.mode & (0o3777 if stat.S_ISDIR(found.st_mode) else 0o777))
            os.utime(target, ns=times)
            return
        # A host with no namespaces does without.
        with suppress(PermissionError):
            if not stat.S_ISLNK(found.st_mode):
                os.chmod(target, meta.mode & 0o777)
            os.utime(target, ns=times, follow_symlinks=False)

    def copy(self, source: int, target: int) -> None:
        """Keeps holes, and shares blocks where it can. The source may be changing."""
        size, at = os.fstat(source).st_size, 0
        while (at := _seek(source, at, os.SEEK_DATA, size)) < size:
            end = _seek(source, at, os.SEEK_HOLE, size)
            while at < end:
                self.room.take(count := min(end - at, 8 * CHUNK))
                at += _copy_range(source, target, at, count) or size
        os.ftruncate(target, size)

    def result(self) -> Message:
        """Returns once the layer is on disk, if it is to last."""
        if self._lasting:
            fd = os.open(self.root, FOLDER)
            linux.checked(linux.libc.syncfs(fd))
            os.close(fd)
        return {"bytes": self._bytes, "entries": self._entries, "owners": self._owners}


def _seek(fd: int, start: int, what: int, size: int) -> int:
    try:
        return min(size, os.lseek(fd, start, what))
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return size


def _copy_range(source: int, target: int, at: int, count: int) -> int:
    # It needs one file system, and some builds of Python lack it.
    with suppress(OSError, AttributeError):
        return os.copy_file_range(source, target, count, at, at)
    return os.pwrite(target, os.pread(source, count, at), at)
