"""Tells one content of a file from another, where a write through a mapping moves no time."""

from __future__ import annotations

import fcntl
import hashlib
import os
import struct

from oxios_sandbox.descriptors import opened
from oxios_sandbox.notifications import IN_MEMORY, OVERLAY, file_system

_READING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
# Asks how many extents a file's first byte has.
_FIEMAP = (0xC020660B, struct.pack("QQIIII", 0, 1, 0, 0, 0, 0))


def may_hold_memory(path: str) -> bool:
    """Whether the file system at `path` may keep files in memory. Raises OSError."""
    if (kind := file_system(path)) != OVERLAY:
        return kind in IN_MEMORY
    # An overlay shows only the figures of its upper layer, and tmpfs keeps no blocks for root.
    room = os.statvfs(path)
    return room.f_bfree == room.f_bavail


def is_on_a_disk(path: str, beneath: int | None = None) -> bool:
    """For a regular file. False if that cannot be told."""
    try:
        with opened(path, _READING, beneath) as fd:
            fcntl.ioctl(fd, *_FIEMAP)
    except OSError:
        return False
    return True


def digest(path: str, size: int, beneath: int | None = None) -> str:
    """Reads little more than `size` bytes, since the file may be growing. Raises OSError."""
    found = hashlib.sha256()
    with opened(path, _READING, beneath) as fd:
        for offset in range(0, size, 1 << 20):
            found.update(os.pread(fd, 1 << 20, offset))
    return found.hexdigest()
