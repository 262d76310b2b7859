"""Finds whatever git could take for a repository in a folder, and keeps that up to date cheaply."""

from __future__ import annotations

import os
import posixpath
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import starmap
from typing import NamedTuple

from oxios_sandbox.aside import is_given_away, unlocked
from oxios_sandbox.git.disk import signature_at, version
from oxios_sandbox.git.entries import Kind, is_nested, kind_of
from oxios_sandbox.linux import open_exact
from oxios_sandbox.notifications import Notifications

MAX_FOLDERS = 50_000
_MAX_PATH = 3500
_NEVER_GRANTED = ("/proc", "/sys", "/dev")
# Searched last, so that they are what a huge tree leaves out.
_BULK = {"node_modules", "site-packages", "target", ".cache", ".venv"}
# Setting up watches pays only for a tree that is asked about again and again.
_WATCH_AFTER_SEARCHES, _WATCH_FROM_FOLDERS = 5, 8


class Found(NamedTuple):
    folders: frozenset[str] = frozenset()
    # Each `.git` that is a file or a link.
    pointers: frozenset[str] = frozenset()
    # Links and pipes where git expects files of its own, and would write through them.
    links: frozenset[str] = frozenset()
    # The loose refs, and the likes of ORIG_HEAD.
    refs: frozenset[str] = frozenset()
    unsearched: frozenset[str] = frozenset()


class _Folder(NamedTuple):
    # Equal to the folder's signature for as long as it has not changed.
    version: object
    # Inodes, by name.
    folders: dict[str, int]
    special: Sequence[str] = ()
    is_git: bool = False
    # Each spelling of it.
    dot_git: Sequence[str] = ()
    # The files that would be refs, if this turns out to be part of a git folder.
    refs: Sequence[str] = ()


_UNREAD = _Folder(object(), {})


class Tree:
    def __init__(self, root: str) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._folders: dict[str, _Folder] = {}
        self._notable: set[str] = set()
        self._unsearched: set[str] = set()
        # Other users' folders that could not be listed, and so are not watched.
        self._closed: set[str] = set()
        self._notifications: Notifications | None = None
        self._searches = 0
        self._found: Found | None = None

    def search(self) -> Found:
        with self._lock:
            self._searches += 1
            if self._searches == _WATCH_AFTER_SEARCHES:
                self._start_watching()
            if stale := self._stale():
                self._read_all(stale)
            self._found = self._found or self._summary()
            return self._found

    def _start_watching(self) -> None:
        if len(self._folders) >= _WATCH_FROM_FOLDERS:
            with suppress(OSError):
                self._notifications = Notifications()
                self._read_all(sorted(self._folders))

    def _stale(self) -> list[str]:
        if (root := self._folders.get(self._root)) is None:
            return [self._root]
        if not self._notifications:
            return sorted(p for p, f in self._folders.items() if signature_at(p) != f.version)
        if (changed := self._notifications.changed()) is None:
            return sorted(self._folders)
        changed |= {*self._closed, *self._newly_closed()}
        # Nothing is told when a folder above is replaced.
        is_same = signature_at(self._root) == root.version
        return sorted(changed if is_same else {*changed, self._root})

    def _newly_closed(self) -> Iterator[str]:
        """Nothing is told of it. A repository still known there could have it masked whole."""
        for path in (*self._found.folders, *self._found.pointers) if self._found else ():
            while not os.access(path, os.F_OK, follow_symlinks=False):
                if is_given_away(path := posixpath.dirname(path)):
                    yield path

    def _read_all(self, stale: list[str]) -> None:
        pending, later = deque[str](), deque[str]()
        for path in stale:
            if path in self._folders or path == self._root:
                pending += self._read(path)
        if len(self._folders) < MAX_FOLDERS:
            pending += (path for path in self._unsearched if len(path) <= _MAX_PATH)
        while pending or later:
            path = (pending or later).popleft()
            if len(self._folders) >= MAX_FOLDERS or len(path) > _MAX_PATH:
                self._unsearched.add(path)
                self._found = None
                continue
            self._unsearched.discard(path)
            bulk = later if _BULK.intersection(path[len(self._root) :].split("/")) else pending
            bulk += self._read(path)

    def _read(self, path: str) -> list[str]:
        """Returns the folders in it that are new."""
        self._closed.discard(path)
        try:
            folder = self._listing(path)
        except PermissionError:
            folder = self._closed_listing(path)
        old = self._folders.get(path, _UNREAD)
        self._folders[path] = folder
        if folder[2:] != old[2:]:
            self._notable.add(path)
            self._found = None
        prefix = path.rstrip("/") + "/"
        for name, _ in old.folders.items() - folder.folders.items():
            self._forget(prefix + name)
        new = (prefix + n for n, inode in folder.folders.items() if old.folders.get(n) != inode)
        return [each for each in new if each not in _NEVER_GRANTED]

    def _closed_listing(self, path: str) -> _Folder:
        """Git can enter a folder that cannot be listed."""
        # It cannot enter this one, which may be in use, as a database's is.
        if is_given_away(path) and not os.access(path, os.X_OK):
            self._closed.add(path)
            return _UNREAD
        with unlocked(path, os.R_OK | os.X_OK):
            folder = self._listing(path, strict=False)
        if folder is _UNREAD and is_given_away(path):
            self._closed.add(path)
            self._unsearched.add(path)
            self._found = None
        return folder

    def _listing(self, path: str, *, strict: bool = True) -> _Folder:
        folders, special, files, names, dot_git = {}, [], [], set(), []
        try:
            fd = open_exact(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            if strict and isinstance(error, PermissionError):
                raise
            return _UNREAD
        try:
            self._watch(path)
            seen = version(os.fstat(fd))
            with os.scandir(fd) as entries:
                for entry in entries:
                    name = entry.name
                    if len(name) <= 9:
                        names.add(folded := name.casefold())
                        dot_git += [name] * (folded == ".git")
                    if entry.is_dir(follow_symlinks=False):
                        folders[name] = entry.inode()
                    elif entry.is_file(follow_symlinks=False):
                        files.append(name)
                    else:
                        special.append(name)
        finally:
            os.close(fd)
        is_git = "head" in names and ("commondir" in names or {"objects", "refs"} <= names)
        if "/refs/" not in f"{path.casefold()}/":
            is_top = is_git or path.casefold().endswith("/.git")
            # HEAD has a check of its own, and the other refs there all have this in their names.
            files = [name for name in files if "_" in name] if is_top else []
        return _Folder(seen, folders, tuple(special), is_git, tuple(dot_git), tuple(files))

    def _watch(self, path: str) -> None:
        try:
            if self._notifications:
                self._notifications.watch(path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            self._notifications = None

    def _forget(self, path: str) -> None:
        pending = [path]
        while pending:
            path = pending.pop()
            self._closed.discard(path)
            if path in self._notable or path in self._unsearched:
                self._notable.discard(path)
                self._unsearched.discard(path)
                self._found = None
            if folder := self._folders.pop(path, None):
                pending += (f"{path}/{name}" for name in folder.folders)

    def _summary(self) -> Found:
        folders, pointers = set[str](), set[str]()
        for path in self._notable:
            folder = self._folders[path]
            if folder.is_git:
                folders.add(path)
            # Even one that is no repository yet: `git init` keeps what it finds there.
            for name in folder.dot_git:
                (folders if name in folder.folders else pointers).add(posixpath.join(path, name))
        special = (
            f"{path}/{name}" for path in self._notable for name in self._folders[path].special
        )
        links = {path for path in special if any(starmap(_is_written, _places(path, folders)))}
        refs = {
            f"{path}/{name}"
            for path in self._notable
            if self._folders[path].refs and _holds_refs(path, folders)
            for name in self._folders[path].refs
        }
        return Found(*map(frozenset, (folders, pointers, links, refs, self._unsearched)))


def _places(path: str, folders: set[str]) -> Iterator[tuple[str, str]]:
    """Each git folder above it, since the nearest may be a decoy, with the rest of the path."""
    folder = path
    while folder := nearest(folder.rpartition("/")[0], folders):
        yield folder, path[len(folder) + 1 :]


def _is_written(folder: str, name: str) -> bool:
    """By git, or by a tool that goes with it. A bare repository may also hold working trees."""
    if (kind := kind_of(name)) is Kind.UNKNOWN and not is_nested(name):
        return "/" not in name or folder.endswith("/.git")
    return kind is Kind.DATA


def _holds_refs(path: str, folders: set[str]) -> bool:
    names = (name.partition("/")[0].casefold() for _, name in _places(path, folders))
    return path in folders or "refs" in names


def nearest(path: str, folders: set[str] | frozenset[str]) -> str:
    """The innermost of `folders` that is or holds `path`, or nothing."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return path


tree_of = lru_cache(64)(Tree)
