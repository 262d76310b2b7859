"""Tells which staged files a commit can link into place, which spares it a copy and a deletion.

A guest made them. So one is used only if it is in every way what the copy would have been: it has
the owner, group and flags that its folder gives a new file, and no extended attributes. A file that
it replaces must have had the same, since a copy would take that one's.
"""

from __future__ import annotations

import fcntl
import os
import posixpath
import stat
from collections.abc import Hashable
from contextlib import suppress

from oxios_sandbox.descriptors import opened
from oxios_sandbox.errors import Changed
from oxios_sandbox.paths import by_descriptor
from oxios_sandbox.staging.baseline import Node
from oxios_sandbox.staging.changes import Change

_GET_FLAGS = 0x80086601
_READING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
# What a file may take beyond its size. More was allocated on purpose, and no limit has counted it.
_SLACK_BYTES = 64 << 10


class Reuse:
    """For one commit, whose stage is on the same mount as its folder."""

    def __init__(self) -> None:
        self._new_files: dict[str, Hashable] = {}

    def fitting(self, change: Change, staged: str) -> Node | None:
        """The staged file's state, if it can be used as it is."""
        before, after = change.before, change.after
        if not (after and stat.S_ISREG(after.mode)) or (before and not stat.S_ISREG(before.mode)):
            return None
        with opened(staged, _READING) as fd:
            if before:
                # Overlayfs's note of where it copied the file from.
                with suppress(OSError):
                    os.removexattr(fd, "user.overlay.origin")
            node = Node.of(status := os.fstat(fd))
            traits = _traits(fd, status)
        if node.inode == after.inode and node[2:4] != after[2:4]:
            raise Changed(
                f"{change.path} was edited while an earlier commit had it in place",
                "discard the stage and run the command again",
            )
        fits = (
            node.mode == stat.S_IFREG | after.permissions
            and status.st_nlink == 1
            and status.st_blocks * 512 <= node.size + _SLACK_BYTES
            and traits is not None
            and traits == self._of_a_new_file(posixpath.dirname(change.path))
            and (not before or _is_plain(change.path, status))
        )
        return node if fits else None

    def _of_a_new_file(self, folder: str) -> Hashable:
        """A folder that the commit has yet to make will inherit from the one above."""
        missing = []
        while folder not in self._new_files and not ((node := Node.at(folder)) and node.folder):
            missing.append(folder)
            folder = posixpath.dirname(folder)
        if folder not in self._new_files:
            try:
                with opened(folder, os.O_TMPFILE | os.O_WRONLY, mode=0o600) as fd:
                    self._new_files[folder] = _traits(fd, os.fstat(fd))
            except OSError:
                self._new_files[folder] = None
        self._new_files |= dict.fromkeys(missing, self._new_files[folder])
        return self._new_files[folder]


def _is_plain(original: str, staged: os.stat_result) -> bool:
    """Whether it has no owner, group or attribute to hand on."""
    with suppress(OSError), opened(original, os.O_PATH) as fd:
        status = os.fstat(fd)
        owned_alike = (status.st_uid, status.st_gid) == (staged.st_uid, staged.st_gid)
        return owned_alike and not os.listxattr(by_descriptor(fd))
    return False


def _traits(fd: int, status: os.stat_result) -> Hashable:
    """None if it has extended attributes, or cannot be told from a file that differs."""
    try:
        if os.listxattr(fd):
            return None
        return status.st_dev, status.st_uid, status.st_gid, fcntl.ioctl(fd, _GET_FLAGS, bytes(8))
    except OSError:
        return None
