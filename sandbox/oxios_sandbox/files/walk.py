"""Walks a tree without following links, leaving out what is hidden, ignored or not asked for.

The order is fixed: a folder's entries by name, then each of its folders in turn.
"""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from oxios_policies.patterns import within, within_any
from oxios_sandbox.errors import BadInput, Missing, PathRefused
from oxios_sandbox.files.globs import Globs, IgnoreFile, ignored
from oxios_sandbox.files.names import locate
from oxios_sandbox.files.stop import Stop, check, checking
from oxios_sandbox.linux import open_exact
from oxios_sandbox.paths import Files, explained, lstat, status_of

MAX_IGNORE_BYTES = 1 << 20
Rules = tuple[IgnoreFile, ...]


@dataclass(frozen=True)
class Folder:
    # Ends with a slash.
    prefix: str
    # Open until the walk moves on.
    fd: int
    entries: list[os.DirEntry[str]]


def starting_points(files: Files, path: str) -> tuple[str, list[str]]:
    """The place that `path` names, and the granted paths to look at for it.

    With no path and a workspace that is granted only in part, those are the parts.
    """
    view = files.view
    granted = sorted({*view.read, *view.write}, key=lambda root: root.split("/"))
    if not path and view.workspace and not within_any(view.workspace, granted):
        parts: list[str] = []
        for root in granted:
            if within(root, view.workspace) and not (within_any(root, parts) or files.hidden(root)):
                parts.append(root)
        if parts:
            return view.workspace, [files.resolve(part) for part in parts]
    real = locate(files, path)
    return real, [real]


def is_folder(real: str) -> bool:
    with explained(real):
        return stat.S_ISDIR(lstat(real).st_mode)


class Tree:
    """The entries beneath `root` that a search should see. Globs are relative to `base`."""

    def __init__(self, files: Files, root: str, base: str, globs: Globs, *, ignore: bool) -> None:
        self.root = root
        self.globs = globs
        self.ignore = ignore
        self.unreadable: list[str] = []
        # True once a .gitignore has turned out to be a pipe or the like.
        self.odd_ignore_file = False
        self._files = files
        self._base = len(base.rstrip("/")) + 1
        self.inherited, self.rules_beyond_repository = (
            self._rules_above() if ignore else ((), False)
        )
        self._admitted: dict[str, Rules | None] = {root: self._rules_in(root, self.inherited)}

    def walk(self, stopped: Stop, max_depth: int = 0) -> Iterator[Folder]:
        pending = [(self.root, self.inherited, 1)]
        while pending:
            check(stopped)
            path, rules, depth = pending.pop()
            try:
                fd, entries = scan(path)
            except OSError:
                if path == self.root:
                    with explained(path):
                        raise
                self.unreadable.append(path)
                continue
            try:
                if any(entry.name == ".gitignore" for entry in entries):
                    rules = self._rules_in(path, rules)
                prefix = path.rstrip("/") + "/"
                kept = []
                for entry in checking(entries, stopped):
                    folder = _is_folder(entry)
                    if not self._leaves_out(prefix, entry.name, folder, rules):
                        kept.append((entry, folder))
                if depth != max_depth:
                    pending += [(prefix + e.name, rules, depth + 1) for e, d in kept[::-1] if d]
                wanted = [e for e, d in kept if self.globs.empty or self.wants(prefix + e.name, d)]
                yield Folder(prefix, fd, wanted)
            finally:
                os.close(fd)

    def wants(self, real: str, folder: bool) -> bool:
        return self.globs.includes(real[self._base :], folder)

    def admits(self, real: str) -> bool:
        """Whether the walk would come to this file."""
        if real == self.root or not within(real, self.root) or posixpath.normpath(real) != real:
            return False
        *folders, name = real[len(self.root) :].lstrip("/").split("/")
        here, rules = self.root.rstrip("/"), self._admitted[self.root]
        for folder in folders:
            prefix, here = here + "/", f"{here}/{folder}"
            if here not in self._admitted:
                assert rules is not None
                left_out = self._leaves_out(prefix, folder, True, rules)
                self._admitted[here] = None if left_out else self._rules_in(here, rules)
            rules = self._admitted[here]
            if rules is None:
                return False
        return not self._leaves_out(here + "/", name, False, rules or ()) and self.wants(
            real, False
        )

    def _leaves_out(self, prefix: str, name: str, folder: bool, rules: Rules) -> bool:
        if self._files.hides_entry(prefix, name) or (self.ignore and name == ".git"):
            return True
        if rules and ignored(rules, prefix + name, folder):
            return True
        return not self.globs.empty and self.globs.excludes((prefix + name)[self._base :], folder)

    def _rules_in(self, folder: str, outer: Rules) -> Rules:
        if not self.ignore:
            return ()
        path = posixpath.join(folder, ".gitignore")
        if status_of(path) is None:
            return outer
        try:
            with self._files.open(path) as file:
                content = file.read(MAX_IGNORE_BYTES)
        except (Missing, PathRefused):
            return outer
        except (BadInput, OSError):
            self.odd_ignore_file = True
            return outer
        return (IgnoreFile(folder, content), *outer)

    def _rules_above(self) -> tuple[Rules, bool]:
        """The rules of the granted folders above the root, up to the top of its repository."""
        inside: Rules = ()
        here, left, beyond = self.root, False, False
        granted = self._files.view.read + self._files.view.write
        while here != "/" and within_any(posixpath.dirname(here), granted):
            left = left or status_of(posixpath.join(here, ".git")) is not None
            here = posixpath.dirname(here)
            found = self._rules_in(here, ())
            if left:
                beyond = beyond or bool(found)
            else:
                inside += found
        return inside, beyond


def scan(real: str) -> tuple[int, list[os.DirEntry[str]]]:
    """Opens a folder and lists it by name. The entries need the descriptor to stay open."""
    fd = open_exact(real, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(fd) as entries:
            return fd, sorted(entries, key=attrgetter("name"))
    except BaseException:
        os.close(fd)
        raise


def names_in(real: str) -> list[str]:
    fd, entries = scan(real)
    os.close(fd)
    return [entry.name for entry in entries]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir(follow_symlinks=False)
    except OSError:
        return False
