"""Lists folders, with a state for each entry that differs once the entry has been changed.

The state has the entry's ctime, which no program can set. A folder's path or name ends in a slash.
"""

from __future__ import annotations

import errno
import marshal
import os
import stat
from collections import deque
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from typing import Any

from oxios_sandbox import trees
from oxios_sandbox.descriptors import beside, opened
from oxios_sandbox.digests import digest, is_on_a_disk, may_hold_memory
from oxios_sandbox.errors import Changed
from oxios_sandbox.notifications import ON_DISK, file_system
from oxios_sandbox.paths import by_descriptor
from oxios_sandbox.wire import Message

# By name: the number of links, and then whatever else tells one version from another.
Entries = dict[str, tuple[Any, ...]]
# Why changes may have been missed in a folder.
UNREADABLE, TOO_LARGE, UNHASHED = "unreadable", "too_large", "unhashed"
# Starts the name of an entry that is too deep for a path. The deepest folder with one lists it.
DEEP = "/"
MAX_HASHED_BYTES = 256 << 20
_MAX_FOLDER_BYTES = 3800
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Scan:
    """One pass. `before_listing` gets each folder's path and descriptor, and may raise."""

    def __init__(
        self,
        most: int,
        skip: Container[str] = (),
        before_listing: Callable[[str, int], None] = lambda folder, fd: None,
    ) -> None:
        # Marshalled Entries, which take a third of the memory and compare at once.
        self.listings: dict[str, bytes] = {}
        self.gaps: dict[str, str] = {}
        # Whether inotify could tell of every later change in what was listed.
        self.watchable = True
        self.newest_ns = 0
        self.room = most
        self._skip = skip
        self._before_listing = before_listing
        self._hash_room = MAX_HASHED_BYTES
        self._memory: dict[int, bool] = {}

    def top(self, path: str) -> list[str]:
        """Lists `path` as the one entry of the folder "". Returns it if it is a folder."""
        entries: Entries = {}
        try:
            with beside(path) as (fd, name):
                status = os.lstat(name or ".", dir_fd=fd)
                key = path.rstrip("/") + "/" * stat.S_ISDIR(status.st_mode)
                entries[key] = self._state(path, fd, name, status)
        except OSError as error:
            if error.errno not in _GONE:
                self.gaps[path.rstrip("/") + "/"] = UNREADABLE
                return []
        self.keep("", entries)
        return [key for key in entries if key.endswith("/")]

    def folders(self, first: Iterable[str], known: Container[str] = ()) -> None:
        """Lists these and, level by level, every folder beneath them that is not `known`."""
        pending = deque(first)
        while pending:
            try:
                entries = self._list(folder := pending.popleft())
            except trees.TooLarge:
                self.gaps[folder] = TOO_LARGE
            except (OSError, Changed) as error:
                if not (isinstance(error, OSError) and error.errno in _GONE):
                    self.gaps[folder] = UNREADABLE
            else:
                self.keep(folder, entries)
                for name in [name for name in entries if name[-1] == "/" and name[0] != DEEP]:
                    if folder + name not in known and folder + name[:-1] not in self._skip:
                        pending.append(folder + name)
                        # A long path takes the memory of many entries.
                        self.room -= len(folder) // 64

    def keep(self, folder: str, entries: Entries) -> None:
        # Later versions of the format depend on which objects are shared.
        self.listings[folder] = marshal.dumps(entries, 2)

    def _list(self, folder: str) -> Entries:
        if self.room < 0:
            raise trees.TooLarge
        entries: Entries = {}
        with opened(folder, _FOLDER) as fd:
            self._may_hold_memory(fd, os.fstat(fd).st_dev)
            self._before_listing(folder, fd)
            if len(os.fsencode(folder)) > _MAX_FOLDER_BYTES:
                return self._list_deep(folder, fd)
            with os.scandir(fd) as found:
                for entry in found:
                    self.room -= 1
                    if self.room < 0:
                        raise trees.TooLarge
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    name = entry.name
                    key = f"{name}/" if stat.S_ISDIR(status.st_mode) else name
                    entries[key] = self._state(folder, fd, name, status)
        return entries

    def _list_deep(self, folder: str, fd: int) -> Entries:
        self.watchable, entries = False, {}
        for above, name, status, _ in trees.walk(f"{by_descriptor(fd)}/.", self.room):
            self.room -= 1
            key = f"{DEEP}{os.fstat(above).st_ino}/{name}"
            entries[key] = self._state(folder, above, name, status)
        return entries

    def _state(self, folder: str, fd: int, name: str, status: os.stat_result) -> tuple[Any, ...]:
        mode = status.st_mode
        if stat.S_ISDIR(mode):
            return 1, mode, status.st_uid, status.st_gid
        changed = status.st_ctime_ns
        if changed > self.newest_ns:
            self.newest_ns = changed
        state = status.st_nlink, mode, status.st_ino, status.st_size, changed
        doubted = self._may_hold_memory(fd, status.st_dev) and stat.S_ISREG(mode)
        if doubted and not is_on_a_disk(name, fd):
            # In memory, a write through a mapping may move no time.
            self.watchable = False
            return *state, self._digest(folder, fd, name, status.st_size)
        return state

    def _may_hold_memory(self, fd: int, device: int) -> bool:
        if device not in self._memory:
            self._memory[device] = may_hold_memory(by_descriptor(fd))
            self.watchable = self.watchable and file_system(by_descriptor(fd)) in ON_DISK
        return self._memory[device]

    def _digest(self, folder: str, fd: int, name: str, size: int) -> str:
        """Empty if it is not known."""
        if size <= self._hash_room:
            self._hash_room -= size
            with suppress(OSError):
                return digest(name, size, fd)
        self.gaps[folder] = UNHASHED
        return ""


def serve(request: Message, caller: object) -> Message:
    """In a helper, which can enter the folders that a guest has closed."""
    scan = Scan(request["most"])
    scan.folders(request["folders"])
    listings = {folder: marshal.loads(data) for folder, data in scan.listings.items()}
    return {"listings": listings, "gaps": scan.gaps}
