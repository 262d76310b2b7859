"""Reads and replaces git's files, where a guest may be swapping them for links and pipes."""

from __future__ import annotations

import errno
import os
import stat
import time
from contextlib import ExitStack, suppress

from oxios_sandbox.descriptors import beside, opened
from oxios_sandbox.digests import is_on_a_disk, may_hold_memory
from oxios_sandbox.links import resolved
from oxios_sandbox.linux import open_exact

MAX_CONTROL_BYTES = 1 << 20
MAX_INDEX_BYTES = 256 << 20
# Far more than a guest may write, so that it cannot pad the user's settings out of sight.
MAX_SETTINGS_BYTES = 16 << 20
_READING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
Signature = tuple[int, int, int, int, int]


def signature(status: os.stat_result) -> Signature:
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def version(status: os.stat_result) -> object:
    """The signature, if one more change would show in it. Otherwise it is equal to nothing.

    A write through a mapping need not show: see `may_be_mapped`.
    """
    return found if is_settled(found := signature(status)) else object()


def may_be_mapped(path: str, status: os.stat_result, since_ns: int) -> bool:
    """Whether a guest that started after that time could change the file and move no time.

    On a disk only the first write to a page moves one. In memory none does.
    """
    return not is_settled(signature(status), since_ns) or is_in_memory(path, status)


def is_in_memory(path: str, status: os.stat_result) -> bool:
    """Whether it is a regular file on tmpfs or the like. True if that cannot be told."""
    # Such a device's major number is 0.
    if not stat.S_ISREG(status.st_mode) or os.major(status.st_dev):
        return False
    with suppress(OSError):
        return may_hold_memory(path) and not is_on_a_disk(path)
    return True


def has_holes(status: os.stat_result) -> bool:
    """They cost a guest nothing, and would fill memory or the disk."""
    return status.st_size > 4096 + (status.st_blocks << 10)


def is_settled(found: Signature, at_ns: int = 0) -> bool:
    """Whether a change from now on, or from that time, would give the file another signature."""
    # Times are kept in ticks, or even in whole seconds.
    tick = 20_000_000 if found[4] % 10**9 else 2 * 10**9
    return (at_ns or time.time_ns()) - found[4] > tick


def signature_at(path: str) -> Signature | None:
    try:
        return signature(os.lstat(path))
    except OSError:
        return None


def read(
    path: str, limit: int = MAX_CONTROL_BYTES, beneath: int | None = None, *, solid: bool = False
) -> bytes:
    """Follows no link. Raises OSError for anything but a regular file within the limit."""
    with opened(path, _READING, beneath) as fd:
        if (size := _size(fd, solid)) > limit:
            raise OSError(errno.EFBIG, f"it is larger than {limit >> 20} MiB")
        return os.read(fd, size)


def start_of(path: str, size: int) -> bytes:
    with opened(path, _READING) as fd:
        return os.read(fd, min(size, _size(fd, solid=False)))


def content_of(path: str, limit: int = MAX_CONTROL_BYTES) -> bytes:
    """What git would read at a path, through any link. Empty if nothing."""
    # Merely opening a pipe or a device can have effects.
    if os.access(path, os.F_OK) and os.path.isfile(path):
        with suppress(OSError):
            return read(resolved(path) if has_link(path) else path, limit)
    return b""


def _size(fd: int, solid: bool) -> int:
    """`solid` refuses holes."""
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if solid and has_holes(status):
        raise OSError(errno.EINVAL, "it has holes")
    return status.st_size


class Lock:
    """Git's own way to replace a file: whoever makes NAME.lock may rename it to NAME.

    Raises FileExistsError if git holds it. `force` passes by a lock that was left in the way.
    """

    def __init__(self, path: str, beneath: int | None = None, *, force: bool = False) -> None:
        with ExitStack() as held:
            self._folder, self._name = held.enter_context(beside(path, beneath))
            self._lock = self._name + (f".{os.urandom(4).hex()}.new" if force else ".lock")
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self.fd = held.enter_context(opened(self._lock, flags, self._folder, 0o600))
            self._held = held.pop_all()

    def current(self) -> Signature | None:
        try:
            return signature(os.lstat(self._name, dir_fd=self._folder))
        except FileNotFoundError:
            return None

    def write(self, content: bytes) -> None:
        with open(self.fd, "wb", closefd=False) as file:
            file.write(content)

    def copy(self, path: str, beneath: int | None = None, *, solid: bool = False) -> None:
        with opened(path, _READING, beneath) as source:
            left = _size(source, solid)
            while left and (sent := os.sendfile(self.fd, source, None, left)):
                left -= sent

    def commit(self, mode: int, modified_ns: int | None = None) -> Signature:
        os.fchmod(self.fd, mode)
        if modified_ns is not None:
            # Git compares the time of its index with those of the files in it.
            os.utime(self.fd, ns=(modified_ns, modified_ns))
        os.rename(self._lock, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self._lock = ""
        return signature(os.fstat(self.fd))

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._lock:
            with suppress(OSError):
                os.unlink(self._lock, dir_fd=self._folder)
        self._held.close()


def has_link(path: str) -> bool:
    try:
        os.close(open_exact(path, os.O_PATH))
    except OSError as error:
        return error.errno == errno.ELOOP
    return False
