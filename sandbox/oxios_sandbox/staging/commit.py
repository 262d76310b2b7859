"""Puts a stage's changes in place, all or none.

Nothing is deleted until the journal says "done": an original is only moved into a holding folder,
as `N.old`, and its successor, prepared there as `N.new`, is a copy or a second link (see reuse.py),
so the stage stays whole. Before that point `undo` can restore the folders from what it finds on
disk, however far the commit got, and can itself be interrupted.

    preparing   the holding folders may exist; the granted folders are untouched
    applying    some changes may be in place
    done        all are, and on the disk; the holding folders are rubbish
"""

from __future__ import annotations

import os
import posixpath
import secrets
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from oxios_policies.patterns import within
from oxios_sandbox.descriptors import beside
from oxios_sandbox.errors import BadInput, Changed, SandboxError
from oxios_sandbox.files.stop import Stop, check
from oxios_sandbox.files.walk import names_in
from oxios_sandbox.paths import Files, explained, status_of
from oxios_sandbox.spec import Overlay
from oxios_sandbox.staging import disk
from oxios_sandbox.staging.baseline import Node
from oxios_sandbox.staging.changes import Change, overlay_of, require_allowed, staged_path
from oxios_sandbox.staging.prepare import can_move, prepare
from oxios_sandbox.staging.reuse import Reuse

_RUN_AGAIN = "discard the stage and run the command again"


@dataclass
class Journal:
    state: str = "preparing"
    # The holding folder of each granted folder.
    holds: dict[str, str] = field(default_factory=dict)
    # Each prepared file or link, by path.
    prepared: dict[str, Sequence[int]] = field(default_factory=dict)
    # The first modes of the folders whose modes the commit touches.
    modes: dict[str, int] = field(default_factory=dict)


class Commit:
    def __init__(self, home: str, overlays: Sequence[Overlay], changes: Sequence[Change]) -> None:
        self._path = posixpath.join(home, "journal.json")
        self._overlays = overlays
        self._changes = changes
        # The changes that take an entry away, and those that bring one, each with its number.
        numbered = [(n, change) for n, change in enumerate(changes) if not change.keeps_folder]
        self._going = [(number, change) for number, change in numbered if change.before]
        self._coming = [(number, change) for number, change in numbered if change.after]
        # The added files that are linked straight into place, by the numbers of their changes.
        self._reused: dict[int, str] = {}
        record = disk.load(self._path)
        self.journal = Journal(**{k: v for k, v in (record or {}).items() if k != "format"})

    def check(self, files: Files, stopped: Stop) -> None:
        """Raises unless every change is allowed and every original is as the run found it."""
        for change in self._changes:
            check(stopped)
            require_allowed(files, change)
            if change.problem:
                raise BadInput(change.problem, "discard the stage")
        self._check_originals(stopped)

    def apply(self, files: Files, stopped: Stop, *, link: bool) -> None:
        """If this raises, `undo` has to follow. `link` is that nobody can hold a staged file."""
        self._prepare(files, stopped, link)
        # Copying may have taken a while.
        self._check_originals(stopped)
        self.journal.modes = self._modes_at_stake()
        self._save("applying")
        self._open_up(self.journal.modes)
        for number, change in reversed(self._going):
            if not _swaps(change):
                check(stopped)
                with explained(change.path):
                    self._take_out(number, change)
        for number, change in self._coming:
            check(stopped)
            with explained(change.path):
                self._put_in(number, change)
        self._close_up()
        self._flush()
        self._save("done")

    def undo(self) -> None:
        """For a journal that says "applying"."""
        made = (change.path for _, change in self._coming if change.kind == "folder")
        with suppress(OSError):
            self._open_up({*self.journal.modes, *made})
        for _, change in reversed(self._coming):
            self._withdraw(change)
        for number, change in self._going:
            self._restore(number, change)
        for path, mode in sorted(self.journal.modes.items(), reverse=True):
            with suppress(OSError):
                disk.set_folder_mode(path, mode)
        self._flush()
        for change in self._changes:
            # Moving a file changes its ctime, which must not count against a second attempt.
            if change.before and not change.before.folder:
                now = Node.at(change.path)
                change.before = now if change.before.same(now, moved=True) else change.before

    def clear(self) -> None:
        """Drops the holding folders, once the commit is done or undone."""
        if self.journal.state == "applying":
            self._save("preparing")
        for hold in self.journal.holds.values():
            disk.remove_tree(hold)
        if self.journal.state != "done":
            with suppress(FileNotFoundError):
                os.unlink(self._path)

    def _check_originals(self, stopped: Stop) -> None:
        paths, folder_at = {change.path for change in self._changes}, cache(Node.at)
        for change in self._changes:
            check(stopped)
            if not _as_it_was(change, paths, folder_at):
                raise Changed(f"{change.path} has changed since the run started", _RUN_AGAIN)

    def _prepare(self, files: Files, stopped: Stop, link: bool) -> None:
        """Makes the holding folders, and gets each new file onto the disk."""
        near = set()
        for overlay in {overlay_of(self._overlays, change) for change in self._changes}:
            # Out of every guest's reach if possible; else where a rename can get to.
            hold = posixpath.join(posixpath.dirname(overlay.upper), "hold")
            if can_move(overlay.upper, overlay.folder):
                near.add(overlay)
            else:
                hold = posixpath.join(overlay.folder, f".oxios-commit-{secrets.token_hex(8)}")
                files.check(hold, write=True)
            self.journal.holds[overlay.folder] = hold
        self._save("preparing")
        for hold in self.journal.holds.values():
            with explained(hold), beside(hold) as (parent, name):
                os.mkdir(name, 0o700, dir_fd=parent)
        written: dict[str, list[str]] = {hold: [hold] for hold in self.journal.holds.values()}
        copies: dict[int, str] = {}
        reuse = Reuse()
        for number, change in self._coming:
            if change.after is None or change.after.folder:
                continue
            check(stopped)
            overlay = overlay_of(self._overlays, change)
            staged = staged_path(overlay, change.path)
            with explained(change.path):
                node = reuse.fitting(change, staged) if link and overlay in near else None
                if node and not change.before:
                    new = self._reused[number] = staged
                else:
                    new = self._held(number, change, "new")
                    if not (node and _linked(staged, new)):
                        node = _copy(change, staged, new, copies, stopped)
            self.journal.prepared[change.path] = node
            if stat.S_ISREG(change.after.mode):
                written[self.journal.holds[overlay.folder]].append(new)
        for hold, paths in written.items():
            disk.flush(hold, [posixpath.dirname(hold), *paths])

    def _take_out(self, number: int, change: Change) -> None:
        old = self._held(number, change, "old")
        _rename(change.path, old)
        self._require_original(change, old)

    def _put_in(self, number: int, change: Change) -> None:
        assert change.after
        if number in self._reused:
            try:
                _link(self._reused[number], change.path)
            except FileExistsError:
                raise Changed(f"{change.path} appeared during the commit", _RUN_AGAIN) from None
            return
        new, old = (self._held(number, change, side) for side in ("new", "old"))
        if change.after.folder:
            with beside(change.path) as (parent, name):
                os.mkdir(name, 0o700, dir_fd=parent)
            return
        # With a second link holding the original, the path is never without a file.
        if _swaps(change) and _linked(change.path, old):
            self._require_original(change, old)
            _rename(new, change.path)
            self._require_original(change, old)
            return
        if _swaps(change):
            self._take_out(number, change)
        if not _placed(new, change.path):
            raise Changed(f"{change.path} appeared during the commit", _RUN_AGAIN)

    def _require_original(self, change: Change, old: str) -> None:
        assert change.before
        if not change.before.same(Node.at(old), moved=True) or (
            change.before.folder and names_in(old)
        ):
            raise Changed(f"{change.path} changed during the commit", _RUN_AGAIN)

    def _withdraw(self, change: Change) -> None:
        """Removes what the commit put at a path, unless someone has since worked on it."""
        assert change.after
        if change.after.folder:
            with suppress(OSError), beside(change.path) as (parent, name):
                os.rmdir(name, dir_fd=parent)
        elif Node(*self.journal.prepared[change.path]).same(Node.at(change.path), moved=True):
            with beside(change.path) as (parent, name):
                os.unlink(name, dir_fd=parent)

    def _restore(self, number: int, change: Change) -> None:
        old = self._held(number, change, "old")
        held = Node.at(old)
        if held is None:
            return
        # Where the path has been taken, the original goes beside it, or else to the top.
        spare = f"{posixpath.basename(change.path)[:50]}.oxios-original-{held.inode}"
        folders = (posixpath.dirname(change.path), overlay_of(self._overlays, change).folder)
        for place in (change.path, *(posixpath.join(folder, spare) for folder in folders)):
            try:
                restored = held.same(Node.at(place), moved=True) or _placed(old, place)
            except OSError:
                continue
            if restored:
                # Dropping the spare link later would change the file's ctime again.
                with suppress(OSError), beside(old) as (hold, name):
                    os.unlink(name, dir_fd=hold)
                return
        raise SandboxError(f"cannot put back {change.path}: the original is kept at {old}")

    def _modes_at_stake(self) -> dict[str, int]:
        modes, status_at = {}, cache(status_of)
        for change in self._changes:
            paths = [posixpath.dirname(change.path)] if change.parent else []
            for path in [*paths, change.path] if change.before and change.before.folder else paths:
                status = status_at(path)
                if status is None or status.st_uid != os.geteuid():
                    continue
                if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                    modes[path] = stat.S_IMODE(status.st_mode)
            if change.before and change.keeps_folder:
                modes[change.path] = stat.S_IMODE(change.before.mode)
        return modes

    @staticmethod
    def _open_up(paths: Iterable[str]) -> None:
        """Lets the owner work in read-only folders, as the run must have done."""
        for path in sorted(paths):
            node = Node.at(path)
            if node and node.folder and node.mode & stat.S_IRWXU != stat.S_IRWXU:
                disk.set_folder_mode(path, stat.S_IMODE(node.mode) | stat.S_IRWXU)

    def _close_up(self) -> None:
        modes = dict(self.journal.modes)
        for change in self._changes:
            modes.pop(change.path, None)
            if change.after and change.after.folder and (now := Node.at(change.path)):
                # On a folder, setgid is what it inherited from the one above.
                modes[change.path] = change.after.permissions | now.mode & stat.S_ISGID
        for path, mode in sorted(modes.items(), reverse=True):
            with explained(path):
                disk.set_folder_mode(path, mode)

    def _flush(self) -> None:
        parents = {posixpath.dirname(change.path) for change in self._changes}
        parents |= {change.path for change in self._changes if change.kind == "folder"}
        for folder, hold in self.journal.holds.items():
            inside = (path for path in parents if within(path, folder))
            standing = [path for path in inside if (node := Node.at(path)) and node.folder]
            if Node.at(hold):
                disk.flush(hold, [hold, *standing])

    def _held(self, number: int, change: Change, side: str) -> str:
        return f"{self.journal.holds[overlay_of(self._overlays, change).folder]}/{number}.{side}"

    def _save(self, state: str) -> None:
        disk.save(self._path, {**vars(self.journal), "state": state})
        self.journal.state = state


def _copy(change: Change, staged: str, new: str, copies: dict[int, str], stopped: Stop) -> Node:
    """Files that the run hard-linked to each other stay linked: `copies` has each by its inode."""
    assert change.after
    with beside(new) as (parent, name):
        if change.after.inode not in copies or not _linked(copies[change.after.inode], new):
            prepare(change, staged, parent, name, stopped)
            copies[change.after.inode] = new
        return Node.of(os.lstat(name, dir_fd=parent))


def _as_it_was(
    change: Change, changed_paths: set[str], folder_at: Callable[[str], Node | None]
) -> bool:
    if change.parent:
        parent = folder_at(posixpath.dirname(change.path))
        if parent is None or not parent.folder or parent.inode != change.parent:
            return False
    elif change.before is None:
        # The run made its folder, whose own change tells whether that is still missing.
        return True
    now = Node.at(change.path)
    if change.before is None:
        return now is None
    if not change.before.same(now):
        return False
    if change.before.folder and not change.keeps_folder:
        with explained(change.path):
            return all(f"{change.path}/{name}" in changed_paths for name in names_in(change.path))
    return True


def _swaps(change: Change) -> bool:
    before, after = change.before, change.after
    return bool(before and after and not before.folder and not after.folder)


def _rename(source: str, target: str) -> None:
    with beside(source) as (one, old), beside(target) as (other, new):
        os.rename(old, new, src_dir_fd=one, dst_dir_fd=other)


def _link(source: str, target: str) -> None:
    with beside(source) as (one, old), beside(target) as (other, new):
        os.link(old, new, src_dir_fd=one, dst_dir_fd=other, follow_symlinks=False)


def _linked(source: str, target: str) -> bool:
    try:
        _link(source, target)
    except OSError:
        return False
    return True


def _placed(source: str, target: str) -> bool:
    """Gives `source` the name `target`, unless that is taken."""
    if _linked(source, target):
        return True
    if status_of(target):
        return False
    _rename(source, target)
    return True
