"""Finds what a pattern with wildcards matches beneath a folder.

A large tree that is searched again gets an index, and notifications say which of its folders to
list anew. Linux queues one before the call that caused it returns, so a search sees every change
that came before it. A folder that cannot be watched is walked each time, with all beneath it.
"""

from __future__ import annotations

import errno
import os
import posixpath
import threading
import time
import weakref
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from oxios_policies.patterns import Pattern, States
from oxios_sandbox.descriptors import opened
from oxios_sandbox.errors import BadInput
from oxios_sandbox.notifications import (
    ATTRIBUTES,
    ENTRIES,
    FOR_GUARDS,
    HEARD,
    ZFS,
    Allowance,
    Notifications,
)

# With room for the longest name, and for what goes before a path while it is mounted on.
_MAX_FOLDER_BYTES = 3800
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# In entries, of which opening a folder costs about 32.
_WORTH_WATCHING, _FOLDER_COST = 256, 32
_KEPT_SECONDS = 600
_MAX_UNREAD = 1 << 16


class Indexes:
    """Those of one kind of search. They share no room, watch or lock with another kind's."""

    def __init__(self, most: int, allowance: Allowance) -> None:
        self._most, self._allowance = most, allowance
        self._lock = threading.Lock()
        self._kept: dict[tuple[Hashable, str], _Index] = {}
        self._watchers: weakref.WeakValueDictionary[str, _Watcher] = weakref.WeakValueDictionary()

    def get(self, search: Search, start: str) -> _Index | None:
        return self._kept.get((search.key, start))

    def keep(self, search: Search, start: str) -> None:
        """The next search fills the index. Those that go give their watches back."""
        with self._lock:
            now = time.monotonic()
            for key, index in sorted(self._kept.items(), key=lambda item: item[1].used_at):
                if len(self._kept) >= self._most or now > index.used_at + _KEPT_SECONDS:
                    del self._kept[key]
            watcher = self._watchers.setdefault(start, _Watcher(self._allowance))
            self._kept.setdefault((search.key, start), _Index(search.pattern, start, watcher))


@dataclass(frozen=True)
class Search:
    """A reader for a ReadSet. A folder that cannot be listed counts as a match."""

    pattern: Pattern
    indexes: ClassVar[Indexes] = Indexes(16, FOR_GUARDS)

    @property
    def key(self) -> Hashable:
        """Searches with the same one share an index."""
        return self.pattern

    def __call__(self, start: str) -> tuple[str, ...]:
        matches: list[str] = []
        pending = [(start, self.pattern.walk(start))]
        if index := self.indexes.get(self, start):
            matches, pending = index.look(self)
        cost = 0
        while pending:
            path, states = pending.pop()
            try:
                with opened(path, _FOLDER) as fd:
                    listing = self.listing(path, states, fd)
            except OSError as error:
                matches += [] if error.errno in _GONE else [path]
                continue
            matches += listing.matches
            pending += ((inner, after) for inner, (_, after) in listing.folders.items())
            cost += listing.size + _FOLDER_COST
        if not index and cost > _WORTH_WATCHING:
            self.indexes.keep(self, start)
        return tuple(sorted(matches))

    def listing(self, path: str, states: States, fd: int) -> Listing:
        """It may depend only on `key`, the folder's entries, and their modes and owners."""
        return _list(self.pattern, path, states, fd)


class Listing(NamedTuple):
    matches: list[str]
    # The inode and the states of each folder that may hold more, by path.
    folders: dict[str, tuple[int, States]]
    size: int


def _list(pattern: Pattern, path: str, states: States, fd: int) -> Listing:
    if len(path) > _MAX_FOLDER_BYTES // 4 and len(os.fsencode(path)) > _MAX_FOLDER_BYTES:
        # Of merged patterns, the first.
        shown = pattern._replace(parts=tuple(part.partition("/")[0] for part in pattern.parts))
        raise BadInput(
            f"cannot look for {shown}: the folders in {path[: len(pattern.base) + 80]}…"
            " are nested too deeply to mask",
            "remove them, or anchor the pattern",
        )
    matches, folders, size, may_end = [], {}, 0, pattern.last_names()
    with os.scandir(fd) as entries:
        for entry in entries:
            size += 1
            if (is_folder := entry.is_dir(follow_symlinks=False)) or may_end(entry.name):
                after = pattern.step(states, entry.name)
                if pattern.accepts(after):
                    matches.append(posixpath.join(path, entry.name))
                elif after and is_folder:
                    folders[posixpath.join(path, entry.name)] = entry.inode(), after
    return Listing(matches, folders, size)


def _identity(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


@dataclass(slots=True)
class _Folder:
    states: States
    # Empty unless it is watched.
    identity: str = ""
    folders: tuple[str, ...] = ()


class _Watcher:
    """One set of watches for all the patterns that start in a folder. The lock is theirs too."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self.lock = threading.Lock()
        self.indexes: weakref.WeakSet[_Index] = weakref.WeakSet()
        self._notifications: Notifications | None = None

    def watch(self, fd: int) -> str:
        """Returns the identity by which it is heard of, since a folder can have many paths."""
        if not self._notifications:
            # A rollback of ZFS brings files back unheard.
            self._notifications = Notifications(
                ENTRIES | ATTRIBUTES, kinds=HEARD - {ZFS}, allowance=self._allowance
            )
        identity = _identity(os.fstat(fd))
        self._notifications.watch(identity, through=f"/proc/self/fd/{fd}/.", unique=True)
        return identity

    def hear(self) -> None:
        heard = self._notifications.changed() if self._notifications else set()
        for index in self.indexes:
            if heard is None or len(index.unread) > _MAX_UNREAD:
                index.clear()
            else:
                index.unread |= heard


class _Index:
    def __init__(self, pattern: Pattern, start: str, watcher: _Watcher) -> None:
        self._pattern, self._start, self._watcher = pattern, start, watcher
        self.used_at = time.monotonic()
        self.clear()

    def clear(self) -> None:
        # The identities of the folders that have changed.
        self.unread: set[str] = set()
        self._folders = {self._start: _Folder(self._pattern.walk(self._start))}
        self._paths: dict[str, set[str]] = {}
        self._matches: dict[str, list[str]] = {}
        self._unwatched = {self._start}

    def look(self, search: Search) -> tuple[list[str], list[tuple[str, States]]]:
        """The matches in the watched folders, and the folders that are left to walk."""
        with self._watcher.lock:
            self.used_at = time.monotonic()
            self._watcher.indexes.add(self)
            try:
                self._watcher.hear()
                self._refresh(search)
            except BaseException:
                self.clear()
                raise
            matches = [path for paths in self._matches.values() for path in paths]
            return matches, [(path, self._folders[path].states) for path in self._unwatched]

    def _refresh(self, search: Search) -> None:
        stale = self._unwatched.union(*(self._paths.get(each, ()) for each in self.unread))
        self.unread = set()
        # Nothing is told when a folder above is replaced.
        if not self._is_same(self._start):
            stale.add(self._start)
        # Outer ones first, since they may have lost the inner ones.
        for top in sorted(stale):
            pending = [top] if top in stale and top in self._folders else []
            while pending:
                stale.discard(path := pending.pop())
                pending += self._read(search, path)

    def _is_same(self, path: str) -> bool:
        with suppress(OSError), opened(path, os.O_PATH) as fd:
            return _identity(os.fstat(fd)) == self._folders[path].identity
        return False

    def _read(self, search: Search, path: str) -> list[str]:
        """Returns the folders in it that have to be read too."""
        folder = self._folders[path]
        try:
            with opened(path, _FOLDER) as fd:
                # Before it is listed, so that no change falls between the two.
                identity = self._watcher.watch(fd)
                above = _identity(os.stat("..", dir_fd=fd))
                listing = search.listing(path, folder.states, fd)
            # While a folder above is swapped, the path leads into another tree.
            trusted = path == self._start or above == self._folders[os.path.dirname(path)].identity
        except OSError:
            trusted = False
        if not trusted or identity != folder.identity:
            self._forget(path)
            folder = self._folders[path] = _Folder(folder.states)
        if not trusted:
            self._unwatched.add(path)
            return []
        for inner in set(folder.folders).difference(listing.folders):
            self._forget(inner)
        folder.identity, folder.folders = identity, tuple(listing.folders)
        self._paths.setdefault(identity, set()).add(path)
        self._matches.pop(path, None)
        if listing.matches:
            self._matches[path] = listing.matches
        return [
            inner
            for inner, (inode, states) in listing.folders.items()
            if not self._folders.setdefault(inner, _Folder(states)).identity.endswith(f":{inode}")
        ]

    def _forget(self, top: str) -> None:
        pending = [top]
        while pending:
            folder = self._folders.pop(path := pending.pop())
            pending += folder.folders
            self._matches.pop(path, None)
            self._unwatched.discard(path)
            if folder.identity:
                self._paths[folder.identity].remove(path)
                if not self._paths[folder.identity]:
                    del self._paths[folder.identity]
