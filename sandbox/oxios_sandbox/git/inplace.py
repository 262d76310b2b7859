"""Checks, after a command, the repositories that it could write directly, and repairs them.

These are the ones that it made, and those that the workspace's own repository does not enter. They
get no private copy, since a mount would keep a guest from moving or deleting them.
"""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from oxios_policies.patterns import within_any
from oxios_sandbox.aside import exists, move_aside, unlocked
from oxios_sandbox.git import disk
from oxios_sandbox.git.entries import Kind, is_nested, is_temporary, kind_of
from oxios_sandbox.git.notes import Notes
from oxios_sandbox.git.review import Verdict
from oxios_sandbox.git.survey import Survey
from oxios_sandbox.git.tree import MAX_FOLDERS

_SEARCHED = ("rebase-merge", "rebase-apply", "sequencer", "remotes", "branches")
_ALTERNATES = ("objects/info/alternates", "objects/info/http-alternates")
_MAX_COMPARED = 256


class _State(NamedTuple):
    mode: int
    # Of a regular file that could be read, other than an index.
    content: bytes | None
    # What stands for the content of anything else.
    mark: object = None


class Baseline:
    """`is_safe` says of a path that the guest cannot change it."""

    def __init__(self, survey: Survey, is_safe: Callable[[str], bool], notes: Notes) -> None:
        self._survey, self._is_safe, self._notes = survey, is_safe, notes
        folders = [folder for folder in survey.found.folders if not is_safe(folder)]
        self._files = {folder: _control_files(folder, survey) for folder in folders}
        self._paths = {_inode(folder): folder for folder in folders}
        self._entries = {path: _state(path) for path in survey.found.pointers | survey.found.links}
        self._missing = {path for path in survey.run if not os.path.exists(path)}
        self._mentioned = {path: disk.signature_at(path) for path in survey.mentioned}

    def check(self, survey: Callable[[], Survey]) -> Survey:
        """Each repair can change what the next step finds. Returns what is there at the end."""
        now = survey()
        for step in (self._check_links, self._check_folders, self._check_pointers):
            if sum(step(now)):
                now = survey()
        self._check_programs(now)
        for path, hook in self._survey.mentioned.items():
            found = disk.signature_at(path)
            if found and stat.S_ISREG(found[0]) and found != self._mentioned[path]:
                self._notes.warn(f"{path} has changed, and git's {hook} hook uses it")
        if unsearched := now.found.unsearched:
            self._notes.warn(
                f"{min(unsearched)[:200]} was not searched for repositories that the command left:"
                f" it is too deep, or past the first {MAX_FOLDERS} writable folders"
            )
        return now

    def _check_links(self, now: Survey) -> Iterator[bool]:
        for path in now.found.links:
            if not self._is_safe(path) and self._entries.get(path) != _state(path):
                yield self._set_aside(path, "git would write through it")

    def _check_folders(self, now: Survey) -> Iterator[bool]:
        for folder in sorted(now.found.folders):
            if self._is_safe(folder):
                continue
            before = self._files.get(folder, {})
            moved = self._files.get(self._paths.get(_inode(folder), ""), {})
            with unlocked(folder, os.R_OK | os.X_OK):
                for name, state in _control_files(folder, now).items():
                    changed = state not in (before.get(name), moved.get(name))
                    if changed and not self._is_safe(f"{folder}/{name}"):
                        yield self._check_file(now, folder, name, before.get(name), state)

    def _check_file(
        self, now: Survey, folder: str, name: str, before: _State | None, state: _State
    ) -> bool:
        path, kind = f"{folder}/{name}", kind_of(name)
        old, new = before.content if before else None, state.content
        with suppress(OSError):
            new = disk.read(path, disk.MAX_INDEX_BYTES) if kind is Kind.INDEX else new
        if new is None:
            verdict = Verdict(old, "it is not a file that git wrote")
        else:
            verdict = now.reviewer.review(folder, name, kind, old, new, old)
        self._notes.warn(*verdict.warnings)
        if verdict.refusal:
            self._set_aside(path, verdict.refusal)
        elif verdict.content == new:
            return False
        if verdict.content is not None:
            self._restore(path, verdict.content, (before or state).mode)
        return True

    def _check_pointers(self, now: Survey) -> Iterator[bool]:
        for entry, (folder, tree) in now.pointers.items():
            unchanged = self._survey.pointers.get(entry) == (folder, tree)
            leads_nowhere = folder and not os.path.isdir(folder)
            if unchanged or leads_nowhere or tree == posixpath.dirname(entry):
                continue
            state = _state(entry)
            yield self._set_aside(entry, "it would send git to another working tree's repository")
            if (before := self._entries.get(entry)) and before != state and before.content:
                self._restore(entry, before.content, before.mode)

    def _check_programs(self, now: Survey) -> None:
        """Only what was there at the start could be masked."""
        if not now.run:
            return
        known = self._survey
        trees = {"", *known.trees.values(), *known.trees, *map(posixpath.dirname, known.pointers)}
        for path, tree in now.run.items():
            if (path not in self._missing and tree in trees) or not os.path.exists(path):
                continue
            real = os.path.realpath(path)
            # A new worktree checks out the same hooks.
            masked = (os.path.realpath(each) for each in known.run if each not in self._missing)
            if self._is_safe(real) or any(map(_contents(real).issubset, map(_contents, masked))):
                continue
            if within_any(real, now.reviewer.roots) and real not in now.reviewer.roots:
                self._set_aside(real, "git's settings would run it outside the sandbox")
            else:
                self._notes.warn(f"git's settings run {path}, which now leads to {real}")

    def _set_aside(self, path: str, why: str) -> bool:
        self._notes.refuse(path, f"was refused, since {why}: {move_aside(path)}")
        return True

    def _restore(self, path: str, content: bytes, mode: int) -> None:
        try:
            # Not git's own lock, which the guest may have left in the way.
            with (
                unlocked(posixpath.dirname(path), os.W_OK | os.X_OK),
                disk.Lock(path, ending=f"{os.urandom(4).hex()}.new") as lock,
            ):
                lock.write(content)
                lock.commit(mode & 0o777 | 0o400)
        except OSError as error:
            if exists(path):
                self._set_aside(path, f"it could not be rewritten ({error.strerror})")


def _inode(folder: str) -> int:
    return (disk.signature_at(folder) or (0, 0))[1]


def _state(path: str, kind: Kind = Kind.POINTER) -> _State | None:
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return _State(status.st_mode, None, os.readlink(path))
    except OSError:
        return None
    if kind is not Kind.INDEX:
        with suppress(OSError):
            return _State(status.st_mode, disk.read(path))
    settled = disk.is_settled(status)
    return _State(status.st_mode, None, disk.signature(status) if settled else object())


def _control_files(folder: str, survey: Survey) -> dict[str, _State]:
    """All but data, other programs' files, and the git folders inside."""
    found = {name: _state(f"{folder}/{name}") for name in _ALTERNATES}
    pending = [""]
    while pending:
        here = f"{folder}/{(prefix := pending.pop())}"
        with (
            suppress(OSError),
            unlocked(here, os.R_OK | os.X_OK),
            disk.opened(here, os.O_RDONLY | os.O_DIRECTORY) as fd,
            os.scandir(fd) as entries,
        ):
            for entry in entries:
                kind = kind_of(name := prefix + entry.name)
                if entry.is_dir(follow_symlinks=False):
                    searched = name.casefold() in ("hooks", *_SEARCHED) or is_nested(name)
                    if searched and here + entry.name not in survey.found.folders:
                        pending.append(f"{name}/")
                elif kind not in (Kind.DATA, Kind.UNKNOWN) or (
                    is_nested(name) and not is_temporary(name) and ".refused-" not in entry.name
                ):
                    found[name] = _state(here + entry.name, kind)
    return {name: state for name, state in found.items() if state}


def _contents(path: str) -> set[object]:
    """What a file or a folder of hooks holds. What cannot be read is unlike anything else."""
    found: set[object] = set()
    pending = [""]
    while pending:
        name = pending.pop()
        try:
            if len(found) + len(pending) + name.count("/") > _MAX_COMPARED:
                return {object()}
            if stat.S_ISDIR(os.lstat(path + name).st_mode):
                pending += (f"{name}/{inner}" for inner in os.listdir(path + name))
            else:
                found.add((name, disk.read(path + name)))
        except OSError:
            found.add(object())
    return found
