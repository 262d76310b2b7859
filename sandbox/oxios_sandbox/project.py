"""Project quotas, with which ext4 itself refuses a write to a volume."""

from __future__ import annotations

import ctypes
import fcntl
import os
import struct

from oxios_sandbox import linux
from oxios_sandbox.descriptors import opened
from oxios_sandbox.trees import ENTRY_BYTES

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_GET_FORMAT, _GET_QUOTA, _SET_QUOTA, _GET_STATE = 0x800004, 0x800007, 0x800008, 0x5805
_PROJECT, _ENFORCED, _BLOCKS_AND_INODES = 2, 1 << 5, 5
_GET_ATTRIBUTES, _SET_ATTRIBUTES, _INHERIT = 0x801C581F, 0x401C5820, 0x200
# Flags, two fields that stay as they are, the project, and the rest.
_ATTRIBUTES = struct.Struct("I8sI12s")
# A volume's project is its folder's inode number above this, clear of an operator's own.
_FIRST = 1 << 31


def available(folder: str) -> bool:
    """Whether they are enforced there, and this process may set them. XFS has no such format."""
    try:
        with opened(folder, _FOLDER) as fd:
            _control(fd, _GET_FORMAT, 0)
            _control(fd, _GET_QUOTA, _FIRST)
            return bool(struct.unpack_from("2xH", _control(fd, _GET_STATE, 0))[0] & _ENFORCED)
    except OSError:
        return False


def adopt(folder: str) -> bool:
    """Whether the volume is a project. Only an empty one can become one."""
    with opened(folder, _FOLDER) as fd:
        flags, kept, project, rest = _attributes(fd)
        if project:
            return project == _project(fd)
        with os.scandir(fd) as entries:
            if next(entries, None):
                return False
        fcntl.ioctl(
            fd, _SET_ATTRIBUTES, _ATTRIBUTES.pack(flags | _INHERIT, kept, _project(fd), rest)
        )
        return True


def inherited(folder: str) -> int:
    """The project that all in a folder must have, or 0. Nothing of another can be moved there."""
    try:
        with opened(folder, _FOLDER) as fd:
            flags, _, project, _ = _attributes(fd)
    except OSError:
        return 0
    return project if flags & _INHERIT else 0


def limit(folder: str, size: int) -> None:
    """0 is no limit."""
    limits = struct.pack(
        "8QI4x", size >> 10, 0, 0, size // ENTRY_BYTES, 0, 0, 0, 0, _BLOCKS_AND_INODES
    )
    with opened(folder, _FOLDER) as fd:
        _control(fd, _SET_QUOTA, _project(fd), limits)


def _attributes(fd: int) -> tuple[int, bytes, int, bytes]:
    return _ATTRIBUTES.unpack(fcntl.ioctl(fd, _GET_ATTRIBUTES, bytes(_ATTRIBUTES.size)))


def _project(fd: int) -> int:
    return _FIRST + os.fstat(fd).st_ino % (_FIRST - 1)


def _control(fd: int, command: int, project: int, data: bytes = b"") -> bytes:
    buffer = ctypes.create_string_buffer(data, 256)
    linux.syscall("quotactl_fd", fd, command << 8 | _PROJECT, project, buffer)
    return buffer.raw
