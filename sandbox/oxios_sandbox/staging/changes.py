"""Reads an overlay's upper folder as a list of changes. A guest made it, so nothing is trusted."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from oxios_policies.patterns import within
from oxios_sandbox.descriptors import beside, opened
from oxios_sandbox.errors import BadInput, Missing, PathRefused
from oxios_sandbox.files.listing import KINDS
from oxios_sandbox.files.stop import Stop, check
from oxios_sandbox.files.text import CHUNK
from oxios_sandbox.files.walk import names_in
from oxios_sandbox.paths import MAX_PATH, Files, by_descriptor, open_folder, open_regular
from oxios_sandbox.spec import Overlay
from oxios_sandbox.staging.baseline import Baseline, Node, Present

MAX_CHANGES = 500_000
MAX_DEPTH = 200


@dataclass
class Change:
    path: str
    # The entry when the run started, and its successor in the upper folder.
    before: Node | None
    after: Node | None
    # The inode that the folder above had when the run started; 0 if the run made that folder.
    parent: int = 0
    mode_only: bool = False
    # Why this can never be committed.
    problem: str = ""
    in_diff: bool = False

    @property
    def action(self) -> str:
        if self.before is None:
            return "added"
        if self.after is None:
            return "deleted"
        return "mode" if self.mode_only else "modified"

    @property
    def kind(self) -> str:
        node = self.after or self.before
        return KINDS.get(stat.S_IFMT(node.mode), "") if node else ""

    @property
    def keeps_folder(self) -> bool:
        return bool(self.before and self.after and self.before.folder and self.after.folder)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Change:
        nodes = {side: record[side] and Node(*record[side]) for side in ("before", "after")}
        return cls(**{**record, **nodes})


def overlay_of(overlays: Sequence[Overlay], change: Change) -> Overlay:
    return next(overlay for overlay in overlays if within(change.path, overlay.folder))


def staged_path(overlay: Overlay, real: str) -> str:
    return overlay.upper + real[len(overlay.folder.rstrip("/")) :]


def require_allowed(files: Files, change: Change) -> None:
    files.check(change.path, write=True)
    if change.after and not change.after.folder:
        files.check_leaf(change.path)


def read_link(real: str) -> bytes:
    with beside(real) as (parent, name):
        return os.readlink(os.fsencode(name), dir_fd=parent)


class Reader:
    """Reads uppers once, after the last process of the run has ended.

    It opens up their modes as it goes. The modes that the guest left are in the changes.
    """

    def __init__(self, files: Files, baseline: Baseline | Present, stopped: Stop) -> None:
        self.changes: list[Change] = []
        # Pipes and sockets, which mean nothing without the program that made them.
        self.left_out: list[str] = []
        self._files = files
        self._baseline = baseline
        self._stopped = stopped
        self._modes: dict[int, int] = {}

    def read(self, overlay: Overlay) -> None:
        root = Change(
            overlay.folder, self._baseline.root(overlay.folder), self._open_up(overlay.upper)
        )
        # With each entry: whether the guest could no longer see what the original folder held.
        pending = [(root, False)]
        while pending:
            check(self._stopped)
            change, opaque = pending.pop()
            children = list(self._children(overlay, change, opaque))
            unreadable = bool(change.problem)
            try:
                require_allowed(self._files, change)
            except PathRefused as refusal:
                change.problem = str(refusal)
            if unreadable or self._is_real(overlay, change):
                self.changes.append(change)
            pending += reversed(children)
            if len(self.changes) + len(pending) > MAX_CHANGES:
                raise BadInput(f"cannot stage more than {MAX_CHANGES:,} changes")

    def _children(
        self, overlay: Overlay, change: Change, opaque: bool
    ) -> Iterator[tuple[Change, bool]]:
        """The entries inside a folder. If they cannot be told, that is the change's problem."""
        before, after = change.before, change.after
        was_folder, is_folder = bool(before and before.folder), bool(after and after.folder)
        if not (was_folder or is_folder):
            return
        upper = staged_path(overlay, change.path)
        old = self._baseline.entries(change.path) if was_folder else {}
        names = names_in(upper) if is_folder else []
        opaque = opaque or not is_folder or _is_opaque(upper)
        if old is None:
            if names or opaque:
                change.problem = f"{change.path} was not readable before the run"
            return
        longest = max((len(os.fsencode(name)) + 1 for name in names), default=0)
        longest += max(len(os.fsencode(path)) for path in (upper, change.path))
        if names and (longest > MAX_PATH or change.path.count("/") > MAX_DEPTH):
            change.problem = f"{change.path} holds paths that are too long"
            return
        present = set(names)
        parent = before.inode if before and was_folder else 0
        for name in sorted(present | old.keys() if opaque else present):
            path = posixpath.join(change.path, name)
            new = self._staged(f"{upper}/{name}", path) if name in present else None
            if new or name in old:
                yield Change(path, old.get(name), new, parent), opaque

    def _is_real(self, overlay: Overlay, change: Change) -> bool:
        before, after = change.before, change.after
        if before is None or after is None or stat.S_IFMT(before.mode ^ after.mode):
            return True
        # Overlayfs copies a file up as soon as it is opened for writing.
        if not after.folder and (change.problem or not self._same_content(overlay, change)):
            return True
        change.mode_only = True
        return before.permissions != after.permissions

    def _same_content(self, overlay: Overlay, change: Change) -> bool:
        assert change.before and change.after
        staged = staged_path(overlay, change.path)
        if change.before.size != change.after.size:
            return False
        try:
            if stat.S_ISLNK(change.after.mode):
                return read_link(change.path) == read_link(staged)
            with open_regular(change.path) as old, open_regular(staged) as new:
                while (chunk := old.read(CHUNK)) == new.read(CHUNK):
                    check(self._stopped)
                    if not chunk:
                        return True
        except (OSError, BadInput, Missing):
            pass
        return False

    def _staged(self, upper: str, path: str) -> Node | None:
        node = self._open_up(upper)
        if stat.S_IFMT(node.mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            return node
        # A character device is how overlayfs marks a deletion.
        if not stat.S_ISCHR(node.mode):
            self.left_out.append(path)
        return None

    def _open_up(self, upper: str) -> Node:
        with opened(upper, os.O_PATH | os.O_NOFOLLOW) as fd:
            node = Node.of(os.fstat(fd))
            needed = stat.S_IRWXU if node.folder else stat.S_IRUSR
            if (node.folder or stat.S_ISREG(node.mode)) and node.mode & needed != needed:
                # By inode, because another hard link to it may follow.
                self._modes[node.inode] = node.mode
                os.chmod(by_descriptor(fd), needed)
            return node._replace(mode=self._modes.get(node.inode, node.mode))


def _is_opaque(upper: str) -> bool:
    with open_folder(upper) as fd:
        path, mark = by_descriptor(fd), "user.overlay.opaque"
        return mark in os.listxattr(path) and os.getxattr(path, mark) == b"y"
