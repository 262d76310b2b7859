"""Gives a file new content, keeping everything else about it.

The content is finished in a draft, which one rename then puts in place. Where a rename would lose
something (other hard links, the owner, an attribute) or the folder may not be changed, the finished
draft is copied into the file instead.
"""

from __future__ import annotations

import errno
import os
import posixpath
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from oxios_policies.patterns import within_any
from oxios_sandbox.descriptors import beside, try_lock
from oxios_sandbox.errors import BadInput, Changed, Missing
from oxios_sandbox.files.stop import Stop, check
from oxios_sandbox.files.text import CHUNK
from oxios_sandbox.git.disk import signature
from oxios_sandbox.linux import open_exact
from oxios_sandbox.paths import Files, by_descriptor, failure, open_folder, open_regular, status_of

LOCK_SECONDS = 10.0
# These vouch for the old content, so the system itself drops or renews them on a write.
_CONTENT_ATTRIBUTES = ("security.capability", "security.ima", "security.evm")


@dataclass(frozen=True)
class Original:
    """A file that is locked against the other file tools, in every kernel."""

    file: BinaryIO
    status: os.stat_result


@contextmanager
def locked(real: str, stopped: Stop) -> Iterator[Original | None]:
    """Holds the file at a resolved path for changing. Gives None if there is none."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        check(stopped)
        try:
            file = open_regular(real)
        except Missing:
            break
        with file:
            if _lock(file):
                status, named = os.fstat(file.fileno()), status_of(real)
                # The last holder of the lock may have renamed another file into place.
                if named and os.path.samestat(status, named):
                    _require_writable(real, file, status)
                    yield Original(file, status)
                    return
        if time.monotonic() > deadline:
            raise Changed(f"{real} is locked by another program")
        time.sleep(0.002)
    yield None


def _lock(file: BinaryIO) -> bool:
    try:
        return try_lock(file.fileno())
    except OSError:
        # Some network file systems have no such lock. `Draft.replace` still compares versions.
        return True


def _require_writable(real: str, file: BinaryIO, status: os.stat_result) -> None:
    # A rename would get past the mode, and so would root.
    if not status.st_mode & 0o222 or not os.access(by_descriptor(file.fileno()), os.W_OK):
        if os.fstatvfs(file.fileno()).f_flag & os.ST_RDONLY:
            raise failure(real, errno.EROFS)
        raise BadInput(f"{real} is read-only", "make it writable with chmod first", "EACCES")


def copy_attributes(source: int, target: int) -> bool:
    """Gives `target` the owner and extended attributes of `source`. False if some were refused."""
    status, kept = os.fstat(source), True
    try:
        os.fchown(target, status.st_uid, status.st_gid)
    except OSError:
        kept = False
        # Only root can give a file away, but any member can keep its group.
        with suppress(OSError):
            os.fchown(target, -1, status.st_gid)
    try:
        wanted, inherited = _attributes(source), _attributes(target)
        for name in inherited.keys() - wanted.keys():
            os.removexattr(target, name)
        for name, value in wanted.items() - inherited.items():
            os.setxattr(target, name, value)
    except OSError as error:
        return kept and error.errno == errno.ENOTSUP
    return kept


def _attributes(fd: int) -> dict[str, bytes]:
    path = by_descriptor(fd)
    names = (name for name in os.listxattr(path) if name not in _CONTENT_ATTRIBUTES)
    return {name: os.getxattr(path, name) for name in names}


class Draft:
    """New content for a resolved path. Nothing shows until `create` or `replace`."""

    def __init__(self, files: Files, real: str) -> None:
        self._real = real
        self._folder, self._name = posixpath.split(real)
        self._folder_granted = within_any(self._folder, files.view.write)
        self._missing = missing_folders(files, real)
        nearest = posixpath.dirname(self._missing[0]) if self._missing else self._folder
        unnamed = None
        if self._folder_granted:
            # Without a name, no guest can reach it and a crash leaves nothing behind.
            with suppress(OSError):
                unnamed = open_exact(nearest, os.O_TMPFILE | os.O_RDWR, mode=0o666)
        self._linkable = unnamed is not None
        self.file: BinaryIO = (
            tempfile.TemporaryFile() if unnamed is None else open(unnamed, "r+b")  # noqa: SIM115
        )

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def create(self, mode: int | None = None) -> bool:
        """Makes the file and its folders. False if someone else made the file first."""
        for path in self._missing:
            with beside(path) as (parent, name), suppress(FileExistsError):
                os.mkdir(name, dir_fd=parent)
        with open_folder(self._folder) as folder, self._placed(folder) as (fd, temporary):
            if mode is not None:
                os.fchmod(fd, mode)
            os.fsync(fd)
            try:
                _link(fd, self._name, folder)
            except OSError:
                if status_of(self._real):
                    return False
                if temporary is None:
                    raise
                # A file system without hard links.
                os.rename(temporary, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        return True

    def replace(self, original: Original, mode: int | None = None) -> bool:
        """Replaces the content, and says whether that was one atomic step."""
        # Never setuid or setgid: the caller chose this content.
        mode = stat.S_IMODE(original.status.st_mode) & 0o1777 if mode is None else mode
        if self._folder_granted and original.status.st_nlink == 1:
            try:
                if self._rename_over(original, mode):
                    return True
            except OSError as error:
                # The folder is not writable, or the file is a mount point.
                if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
                    raise
        self._copy_into(original, mode)
        return False

    def _rename_over(self, original: Original, mode: int) -> bool:
        with open_folder(self._folder) as folder, self._placed(folder, 0o600) as (fd, temporary):
            if not copy_attributes(original.file.fileno(), fd):
                return False
            os.fchmod(fd, mode)
            os.fsync(fd)
            self._require_unchanged(original)
            with ExitStack() as cleanup:
                if temporary is None:
                    temporary = cleanup.enter_context(_briefly_named(folder))
                    _link(fd, temporary, folder)
                os.rename(temporary, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        return True

    def _copy_into(self, original: Original, mode: int) -> None:
        size = self.file.seek(0, os.SEEK_END)
        self.file.seek(0)
        self._require_unchanged(original)
        with open(by_descriptor(original.file.fileno()), "r+b") as target:
            if mode != stat.S_IMODE(original.status.st_mode):
                os.fchmod(target.fileno(), mode)
            old_size = original.status.st_size
            if size > old_size:
                # A full disk has to show before the first old byte is overwritten.
                with undone_on_failure(target.fileno(), old_size):
                    os.posix_fallocate(target.fileno(), old_size, size - old_size)
            shutil.copyfileobj(self.file, target, CHUNK)
            target.truncate()
            os.fsync(target.fileno())

    def _require_unchanged(self, original: Original) -> None:
        now = status_of(self._real)
        if now is None or signature(now) != signature(original.status):
            raise Changed(f"{self._real} was changed by another program meanwhile", "try again")

    @contextmanager
    def _placed(self, folder: int, mode: int = 0o666) -> Iterator[tuple[int, str | None]]:
        """The content on the target's file system, and its temporary name if it needed one."""
        self.file.flush()
        if self._linkable:
            yield self.file.fileno(), None
            return
        with _briefly_named(folder) as name:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(open_exact(name, flags, beneath=folder, mode=mode), "wb") as copy:
                self.file.seek(0)
                shutil.copyfileobj(self.file, copy, CHUNK)
                copy.flush()
                yield copy.fileno(), name


@contextmanager
def undone_on_failure(fd: int, size: int) -> Iterator[None]:
    """Cuts a file back to `size` if growing it fails."""
    try:
        yield
    except OSError:
        os.ftruncate(fd, size)
        raise


def missing_folders(files: Files, real: str) -> list[str]:
    """The folders that `real` still needs, outermost first."""
    missing: list[str] = []
    path = real
    while status_of(path) is None:
        parent = posixpath.dirname(path)
        if not within_any(parent, files.view.write):
            raise Missing(f"the granted path {path} does not exist")
        if path != real:
            missing.insert(0, path)
        path = parent
    if path != real:
        with open_folder(path):
            pass
    return missing


def _link(fd: int, name: str, folder: int) -> None:
    os.link(by_descriptor(fd), name, dst_dir_fd=folder, follow_symlinks=True)


def temporary_name() -> str:
    return f".oxios-{os.urandom(8).hex()}"


@contextmanager
def _briefly_named(folder: int) -> Iterator[str]:
    name = temporary_name()
    try:
        yield name
    finally:
        with suppress(OSError):
            os.unlink(name, dir_fd=folder)
