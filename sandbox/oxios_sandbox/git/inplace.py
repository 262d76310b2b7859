"""Checks, after a command, the repositories that it could write directly, and repairs them.

These are the ones that it made, and those that the workspace's own repository does not enter. They
get no private copy, since a mount would keep a guest from moving or deleting them.
"""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse

from oxios_policies.patterns import within_any
from oxios_sandbox.aside import exists, move_aside, unlocked
from oxios_sandbox.descriptors import beside
from oxios_sandbox.git import config, disk, pointers, running
from oxios_sandbox.git.baseline import Baseline, File, control_files, file_at
from oxios_sandbox.git.entries import Kind, kind_of
from oxios_sandbox.git.notes import Notes
from oxios_sandbox.git.review import Verdict, stray_target
from oxios_sandbox.git.survey import Survey
from oxios_sandbox.git.tree import MAX_FOLDERS, nearest
from oxios_sandbox.links import resolved

_MAX_COMPARED = 256
_MAX_INDEX_BYTES = 64 << 20


def check(baseline: Baseline, survey: Callable[[], Survey], notes: Notes) -> Survey:
    """Returns what is there at the end."""
    repair = _Repair(baseline, survey(), notes)
    steps: tuple[tuple[Callable[[str], None], Callable[[Survey], Collection[str]]], ...] = (
        (repair.link, lambda now: now.found.links),
        (repair.ref, lambda now: now.found.refs),
        (repair.folder, lambda now: now.found.folders),
        (repair.working_tree, lambda now: now.trees),
        (repair.pointer, lambda now: now.pointers),
        (repair.program, lambda now: {*now.named, *now.held}),
    )
    for step, paths in steps:
        for path in sorted(paths(repair.now)):
            try:
                step(path)
            except Exception as error:
                # One strange repository must not spare the others.
                notes.warn(f"{path} could not be checked, so do not run git there: {error!r}")
        # Each repair can change what the next step finds.
        if repair.changed:
            repair.now, repair.changed = survey(), False
    for path, hook in baseline.survey.mentioned.items():
        found = disk.signature_at(path)
        if found and stat.S_ISREG(found[0]) and found != baseline.mentioned[path]:
            notes.warn(f"{path} has changed, and git's {hook} hook uses it")
    if unsearched := repair.now.found.unsearched:
        notes.warn(
            f"{min(unsearched)[:200]} was not searched for repositories that the command left:"
            f" it is closed, too deep, or past the first {MAX_FOLDERS} writable folders"
        )
    return repair.now


def remove_links(baseline: Baseline, now: Survey, notes: Notes) -> None:
    """The one part of the check that cannot upset a command that is still running."""
    repair = _Repair(baseline, now, notes)
    for path in now.found.links:
        with suppress(OSError):
            repair.link(path)
    for path in now.found.refs:
        with suppress(OSError):
            repair.ref(path, is_running=True)


class _Repair:
    """It only ever takes away what git would run: even the baseline may hold a guest's work."""

    def __init__(self, baseline: Baseline, now: Survey, notes: Notes) -> None:
        self._baseline, self.now, self._notes = baseline, now, notes
        self.changed = False

    def link(self, path: str) -> None:
        trusted = self._baseline.trusted(path)
        if self._baseline.is_masked(path) or trusted.is_untouched(path):
            return
        if _is_same(trusted.file(path), file := file_at(path)) or not file:
            return
        folder = nearest(posixpath.dirname(path), self.now.found.folders)
        is_data = kind_of(path[len(folder) + 1 :]) is Kind.DATA
        if stat.S_ISSOCK(file.mode) or (self._baseline.is_safe(folder) and not is_data):
            return
        self._remove(path, str(file.content or "a pipe"))

    def ref(self, path: str, *, is_running: bool = False) -> None:
        try:
            status = os.lstat(path)
        except OSError:
            return
        mapped = disk.may_be_mapped(path, status, self._baseline.since_ns)
        target = stray_target(path, None if mapped else disk.signature(status))
        if not (target or status.st_nlink > 1) or self._baseline.is_masked(path):
            return
        if target:
            self._remove(path, target)
        elif not is_running:
            self._separate(path)

    def _remove(self, path: str, target: str) -> None:
        # Under any other name in a store it would be as dangerous, and it holds nothing.
        with unlocked(posixpath.dirname(path), os.W_OK | os.X_OK), beside(path) as (folder, name):
            os.unlink(name, dir_fd=folder)
        self.changed = True
        self._notes.refuse(path, f"was removed, since git would write through it to {target}")

    def _separate(self, path: str) -> None:
        """With a hard link, whatever git writes to the other name would land in this file."""
        try:
            if (status := os.lstat(path)).st_nlink == 1 or not stat.S_ISREG(status.st_mode):
                return
            with _replacing(path) as lock:
                lock.copy(path, solid=True)
                lock.commit(status.st_mode & 0o777, status.st_mtime_ns)
        except OSError as error:
            if exists(path):
                self._set_aside(path, f"it has a hard link, and was not copied ({error.strerror})")

    def folder(self, folder: str) -> None:
        if self._baseline.is_safe(folder):
            return
        trusted = self._baseline.trusted(folder)
        origin = trusted.moved_from(folder)
        for name in control_files(folder, self.now):
            path = f"{folder}/{name}"
            with unlocked(posixpath.dirname(path), os.X_OK):
                if self._baseline.is_masked(path) or trusted.is_untouched(path):
                    continue
                before, file = trusted.file(path), file_at(path)
                moved = self._baseline.trusted(origin).file(f"{origin}/{name}")
                if file and not (_is_same(before, file) or _is_same(moved, file)):
                    self._file(folder, name, before, file)
                self._separate(path)

    def _file(self, folder: str, name: str, before: File | None, file: File) -> None:
        path, kind = f"{folder}/{name}", kind_of(name)
        old, new = _bytes(before), _bytes(file)
        with suppress(OSError):
            new = disk.read(path, _MAX_INDEX_BYTES) if kind is Kind.INDEX else new
        kept = _unchanged_settings(old, new) if kind is Kind.CONFIG else None
        if new is None:
            verdict = Verdict(None, "it is not a file that git wrote")
        else:
            verdict = self.now.reviewer.review(folder, name, kind, old, new, kept)
        # Or each command would repeat them for as long as commands overlap.
        if not _is_same(self._baseline.file(path), file):
            self._notes.warn(*verdict.warnings)
        mode, content = (before or file).mode, verdict.content
        if verdict.refusal:
            self._set_aside(path, verdict.refusal)
            if old and content is None and kind is Kind.HEAD:
                content = old
            elif old and old != content:
                earlier = f"{path}.earlier-{os.urandom(4).hex()}"
                self._write(earlier, old, mode)
                self._notes.refuse(path, f"as it was before is in {posixpath.basename(earlier)}")
        if content is not None and (verdict.refusal or content != new):
            self._write(path, content, mode)

    def working_tree(self, folder: str) -> None:
        """A link in the place of a working tree would have git check files out elsewhere."""
        tree, known = self.now.trees[folder], self._baseline.trusted(folder).survey.trees
        if tree == known.get(folder) or self.now.reviewer.is_submodules(folder, tree):
            return
        if self._baseline.is_masked(folder):
            return
        for path in (f"{folder}/config", f"{folder}/config.worktree"):
            if "core.worktree" in pointers.settings_in(path) and (file := file_at(path)):
                self._write(path, config.edit(disk.read(path), {"core.worktree": []}), file.mode)
                self._notes.refuse(path, f"lost its core.worktree, which led to {tree}")

    def pointer(self, entry: str) -> None:
        (folder, tree), trusted = (lead := self.now.pointers[entry]), self._baseline.trusted(entry)
        if lead == trusted.survey.pointers.get(entry) and trusted.is_untouched(entry):
            return
        if not self._baseline.is_masked(entry):
            self._separate(entry)
        # A file that is not a pointer leads to itself, and git takes it for nothing.
        if folder == entry or lead == trusted.survey.pointers.get(entry):
            return
        searched = folder in self.now.found.folders
        checked = searched or not within_any(folder, self.now.reviewer.roots)
        is_new = searched and folder not in trusted.survey.found.folders and not tree
        if not (is_new or (checked and tree == posixpath.dirname(entry))):
            before = _bytes(trusted.file(entry))
            restore = before and before != _bytes(file_at(entry))
            self._set_aside(entry, "it would send git to another working tree's repository")
            if before and restore:
                self._write(entry, before, 0o644)
                if pointers.working_tree(pointers.git_folder(entry)) != posixpath.dirname(entry):
                    self._set_aside(entry, "its repository no longer points back at it")

    def program(self, path: str) -> None:
        """Only what was there at the start could be masked."""
        baseline, tree = self._baseline, self.now.named.get(path, "")
        # In a repository that is where it was, only the user can have named another program.
        is_new = path not in baseline.vouched and not self._has_stayed(tree)
        if not (is_new or baseline.was_unmasked(path)):
            return
        # Those that go on have no mask on it either. Tell them first, as they may end meanwhile.
        for other in running.near(self.now.scope) if is_new or os.path.exists(path) else ():
            other.unmasked.add(path)
        if not os.path.exists(path):
            return
        links: list[str] = []
        real, roots = resolved(path, links), self.now.reviewer.roots
        contents = _contents(real)
        # A new worktree checks out the same hooks.
        masked = map(resolved, baseline.untouched_programs(path))
        why = "git's settings would run it outside the sandbox"
        if any(contents.items() <= _contents(each).items() for each in masked):
            for name in contents if within_any(real, roots) else ():
                self._separate(real + name)
        elif self._was_writable(real) and real not in roots:
            self._set_aside(real, why)
        elif is_new and real in baseline.vouched and self._are_in_git(links):
            # A hook that is a link has moved with its repository, and leads where it did.
            return
        elif link := next(filter(self._was_writable, links), ""):
            self._set_aside(link, why)
        elif is_new:
            self._disown(tree)
            self._notes.warn(f"git's settings in {tree} had come to name {real}")

    def _has_stayed(self, tree: str) -> bool:
        """True of a tree outside this guest's folders, which is left to those that can move it."""
        return all(
            folder in trusted.survey.folders_of(tree) and trusted.moved_from(folder) == folder
            for folder in self.now.folders_of(tree)
            for trusted in map(self._baseline.trusted, (folder, f"{tree}/.git"))
            if not self._baseline.is_masked(f"{tree}/.git")
        )

    def _was_writable(self, path: str) -> bool:
        is_inside = within_any(path, self.now.reviewer.roots)
        return is_inside and not self._baseline.was_always_masked(path)

    def _are_in_git(self, paths: list[str]) -> bool:
        return bool(paths) and all(within_any(path, self.now.found.folders) for path in paths)

    def _disown(self, tree: str) -> None:
        """Takes a repository for the guest's own, so that it keeps only harmless settings."""
        if (entry := f"{tree}/.git") in self.now.pointers:
            self._set_aside(entry, "its repository's settings would run other files from there")
            return
        for folder in filterfalse(self._baseline.is_safe, self.now.folders_of(tree)):
            for name in ("config", "config.worktree"):
                if file := file_at(f"{folder}/{name}"):
                    self._file(folder, name, None, file)

    def _set_aside(self, path: str, why: str) -> None:
        self.changed = True
        self._notes.refuse(path, f"was refused, since {why}: {move_aside(path)}")

    def _write(self, path: str, content: bytes, mode: int) -> None:
        self.changed = True
        try:
            with _replacing(path) as lock:
                lock.write(content)
                lock.commit(mode & 0o777 | 0o400)
        except OSError as error:
            if exists(path):
                self._set_aside(path, f"it could not be rewritten ({error.strerror})")


@contextmanager
def _replacing(path: str) -> Iterator[disk.Lock]:
    with (
        unlocked(posixpath.dirname(path), os.W_OK | os.X_OK),
        disk.Lock(path, force=True) as lock,
    ):
        yield lock


def _is_same(one: File | None, other: File | None) -> bool:
    if not (one and other):
        return False
    return one.version == other.version or (one.content is not None and one[::2] == other[::2])


def _bytes(file: File | None) -> bytes | None:
    return file.content if file and isinstance(file.content, bytes) else None


def _unchanged_settings(old: bytes | None, new: bytes | None) -> bytes | None:
    with suppress(ValueError):
        before, after = config.parse(old or b""), config.parse(new or b"")
        changed = {key: () for key in before if before[key] != after.get(key)}
        return config.edit(old, changed) if old and changed else old
    return None


def _contents(path: str) -> dict[str, object]:
    """What a file or a folder of hooks holds. What cannot be read is unlike anything else."""
    found: dict[str, object] = {}
    pending = [""]
    while pending:
        name = pending.pop()
        try:
            if len(found) + len(pending) + name.count("/") > _MAX_COMPARED:
                return {"": object()}
            if stat.S_ISDIR(os.lstat(path + name).st_mode):
                pending += (f"{name}/{inner}" for inner in os.listdir(path + name))
            else:
                found[name] = disk.read(path + name)
        except OSError:
            found[name] = object()
    return found
