"""Copies a staged file or link to where one rename or link can put it in place."""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress

from oxios_sandbox import project
from oxios_sandbox.descriptors import opened
from oxios_sandbox.files.replace import copy_attributes
from oxios_sandbox.files.stop import Stop, check
from oxios_sandbox.files.text import CHUNK
from oxios_sandbox.linux import open_exact
from oxios_sandbox.paths import by_descriptor, open_folder, open_regular
from oxios_sandbox.staging.baseline import Node
from oxios_sandbox.staging.changes import Change, read_link


def can_move(source: str, target: str) -> bool:
    """Whether an entry can be renamed from one folder to the other. Alters neither."""
    if project.inherited(source) != project.inherited(target):
        return False
    with open_folder(source) as one, open_folder(target) as other:
        try:
            # The system compares the mounts before it looks at the names.
            os.rename(".", ".", src_dir_fd=one, dst_dir_fd=other)
        except OSError as error:
            return error.errno != errno.EXDEV and os.fstat(one).st_dev == os.fstat(other).st_dev
    return False


def prepare(change: Change, staged: str, hold: int, name: str, stopped: Stop) -> None:
    """Makes `name` in the folder `hold`. It has none of the attributes that the guest set."""
    assert change.after
    if stat.S_ISLNK(change.after.mode):
        os.symlink(read_link(staged), name, dir_fd=hold)
        return
    fd = _create(change.path, hold, name)
    try:
        with open_regular(staged) as source:
            copy_content(source.fileno(), fd, stopped)
        if change.before and stat.S_ISREG(change.before.mode):
            with opened(change.path, os.O_PATH) as original:
                copy_attributes(original, fd)
        os.fchmod(fd, change.after.permissions)
        os.utime(fd, ns=(change.after.modified_ns,) * 2)
    finally:
        os.close(fd)


def _create(real: str, hold: int, name: str) -> int:
    """Made in the nearest folder to its future place, to inherit that one's group and ACL."""
    folder = posixpath.dirname(real)
    while not ((node := Node.at(folder)) and node.folder):
        folder = posixpath.dirname(folder)
    with suppress(OSError), opened(folder, os.O_TMPFILE | os.O_WRONLY, mode=0o600) as fd:
        os.link(by_descriptor(fd), name, dst_dir_fd=hold, follow_symlinks=True)
        return os.dup(fd)
    return open_exact(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, beneath=hold, mode=0o600)


def copy_content(source: int, target: int, stopped: Stop) -> None:
    """Keeps holes, or a sparse file that cost the guest nothing could fill the disk."""
    os.ftruncate(target, os.fstat(source).st_size)
    for at, data in pieces(source, stopped):
        while data:
            done = os.pwrite(target, data, at)
            at, data = at + done, data[done:]


def pieces(source: int, stopped: Stop) -> Iterator[tuple[int, bytes]]:
    """All of a file but its holes, each piece with its offset."""
    size, at = os.fstat(source).st_size, 0
    while at < size:
        try:
            at = os.lseek(source, at, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(source, at, os.SEEK_HOLE)
        while at < end:
            check(stopped)
            if not (data := os.pread(source, min(CHUNK, end - at), at)):
                return
            yield at, data
            at += len(data)
