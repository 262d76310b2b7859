"""Learns from inotify which folders have gained or lost an entry, or had one used."""

from __future__ import annotations

import ctypes
import os
import select
import struct
import weakref
from dataclasses import dataclass, field
from pathlib import Path

from oxios_sandbox import linux
from oxios_sandbox.wire import unread_bytes

# Moved from or to, deleted, and itself deleted or moved.
REMOVALS = 0x40 | 0x80 | 0x200 | 0x400 | 0x800
# Or created.
ENTRIES = REMOVALS | 0x100
ATTRIBUTES = 0x4
# Or written, closed after writing, or opened.
ACCESSES = ENTRIES | ATTRIBUTES | 0x2 | 0x8 | 0x20
ZFS, OVERLAY = 0x2FC12FC1, 0x794C7630
# With ext4, XFS, Btrfs and F2FS. On NFS or FUSE, a change may come from elsewhere.
ON_DISK = frozenset({ZFS, 0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, OVERLAY})
# tmpfs and ramfs.
IN_MEMORY = frozenset({0x01021994, 0x858458F6})
# The kinds of file system on which inotify hears of every writer.
HEARD = ON_DISK | IN_MEMORY
_ONLY_A_FOLDER, _NO_LINK = 0x1000000, 0x2000000
_GONE, _FOLDER_OPENED = 0x8000, 0x40000020
_EVENT = struct.Struct("iIII")


@dataclass
class Allowance:
    """A part of the user's inotify instances and watches, which editors and build tools share."""

    instances: int
    share_of_watches: float
    users: weakref.WeakSet[Notifications] = field(default_factory=weakref.WeakSet)


FOR_GUARDS = Allowance(32, 1 / 4)


def file_system(path: str) -> int:
    """Its kind."""
    linux.checked(linux.libc.statfs(os.fsencode(path), facts := (ctypes.c_long * 16)()))
    return int(facts[0] & 0xFFFFFFFF)


class Notifications:
    """Raises OSError for what it cannot watch. An event in `anywhere` changes all."""

    def __init__(
        self,
        events: int = ENTRIES,
        anywhere: int = 0,
        kinds: frozenset[int] = HEARD,
        allowance: Allowance = FOR_GUARDS,
    ) -> None:
        self._kinds, self._users = kinds, allowance.users
        self._events, self._anywhere = events | _ONLY_A_FOLDER | _NO_LINK, anywhere
        if len(self._users) >= allowance.instances:
            raise OSError("too many trees are watched")
        watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
        self._room = watches * allowance.share_of_watches
        self._fd = linux.checked(linux.libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        weakref.finalize(self, os.close, self._fd)
        # Linux signals here when anything is mounted, which may put new folders in the tree.
        self._mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
        weakref.finalize(self, os.close, self._mounts)
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLIN)
        self._poll.register(self._mounts, select.POLLPRI)
        self._paths: dict[int, str] = {}
        self._unique: set[str] = set()
        self._users.add(self)

    def watch(self, path: str, through: str = "", *, unique: bool = False) -> None:
        """`through` is another way to the same folder.

        With `unique`, `path` can name no other folder, so watching it again needs no room.
        """
        used = sum(len(each._paths) for each in list(self._users))
        if used > self._room and path not in self._unique:
            raise OSError("too many folders are watched")
        if file_system(through or path) not in self._kinds:
            raise OSError("its file system does not tell of every change")
        way = os.fsencode(through or path)
        watch = linux.checked(linux.libc.inotify_add_watch(self._fd, way, self._events))
        self._paths[watch] = path
        if unique:
            self._unique.add(path)

    def changed(self) -> set[str] | None:
        """Since the last call. None if it could be any of them."""
        ready = dict(self._poll.poll(0))
        found, lost = set(), self._mounts in ready
        # Only what waits now, since a guest can make events faster than they are read.
        events, at = os.read(self._fd, unread_bytes(self._fd)) if self._fd in ready else b"", 0
        while at < len(events):
            watch, mask, _, size = _EVENT.unpack_from(events, at)
            at += _EVENT.size + size
            lost = lost or watch < 0 or bool(mask & self._anywhere)
            if mask != _FOLDER_OPENED and (path := self._paths.get(watch)):
                found.add(path)
                if mask & _GONE:
                    self._unique.discard(self._paths.pop(watch))
        return None if lost else found
