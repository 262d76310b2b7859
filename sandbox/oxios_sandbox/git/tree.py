"""Finds whatever git could take for a repository in a folder, and keeps that up to date cheaply."""

from __future__ import annotations

import os
import posixpath
import threading
from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from oxios_sandbox.aside import unlocked
from oxios_sandbox.git.disk import is_settled
from oxios_sandbox.git.entries import Kind, kind_of
from oxios_sandbox.git.notifications import Notifications
from oxios_sandbox.linux import open_exact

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
    unsearched: frozenset[str] = frozenset()


class _Folder(NamedTuple):
    # Inode and time of change. None if it could change again with both left the same.
    version: tuple[int, int] | None
    # Inodes, by name.
    folders: dict[str, int]
    special: list[str]
    is_git: bool
    # Each spelling of it.
    dot_git: list[str]


class Tree:
    def __init__(self, root: str) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._folders: dict[str, _Folder] = {}
        self._notable: set[str] = set()
        self._unsearched: set[str] = set()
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
            known = self._folders.items()
            return sorted(p for p, f in known if not f.version or _version(p) != f.version)
        if (changed := self._notifications.changed()) is None:
            return sorted(self._folders)
        # Nothing is told when a folder above is replaced.
        return sorted(changed if _version(self._root) == root.version else {*changed, self._root})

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
        try:
            folder = self._listing(path)
        except PermissionError:
            # Git can enter a folder that cannot be listed.
            with unlocked(path, os.R_OK | os.X_OK):
                folder = self._listing(path, strict=False)
        old = self._folders.get(path, _Folder(None, {}, [], False, []))
        self._folders[path] = folder
        if folder[2:] != old[2:]:
            self._notable.add(path)
            self._found = None
        prefix = path.rstrip("/") + "/"
        for name, _ in old.folders.items() - folder.folders.items():
            self._forget(prefix + name)
        new = (prefix + n for n, inode in folder.folders.items() if old.folders.get(n) != inode)
        return [each for each in new if each not in _NEVER_GRANTED]

    def _listing(self, path: str, *, strict: bool = True) -> _Folder:
        folders, special, names, dot_git = {}, [], set(), []
        try:
            fd = open_exact(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            if strict and isinstance(error, PermissionError):
                raise
            return _Folder(None, {}, [], False, [])
        try:
            self._watch(path)
            status = os.fstat(fd)
            with os.scandir(fd) as entries:
                for entry in entries:
                    name = entry.name
                    if len(name) <= 9:
                        names.add(folded := name.casefold())
                        dot_git += [name] * (folded == ".git")
                    if entry.is_dir(follow_symlinks=False):
                        folders[name] = entry.inode()
                    elif not entry.is_file(follow_symlinks=False):
                        special.append(name)
        finally:
            os.close(fd)
        is_git = "head" in names and ("commondir" in names or {"objects", "refs"} <= names)
        version = (status.st_ino, status.st_ctime_ns) if is_settled(status) else None
        return _Folder(version, folders, special, is_git, dot_git)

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
        links = {path for path in special if _is_data(path, folders)}
        return Found(*map(frozenset, (folders, pointers, links, self._unsearched)))


def _is_data(path: str, folders: set[str]) -> bool:
    """To any git folder above it, since the nearest may be a decoy."""
    folder = path
    while folder := nearest(folder.rpartition("/")[0], folders):
        if kind_of(path[len(folder) + 1 :]) is Kind.DATA:
            return True
    return False


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def nearest(path: str, folders: set[str] | frozenset[str]) -> str:
    """The innermost of `folders` that is or holds `path`, or nothing."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return path


tree_of = lru_cache(64)(Tree)
