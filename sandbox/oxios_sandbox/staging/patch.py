"""The changes as one patch. Each file is in it wholly or not at all, so it always applies."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from pathlib import PurePosixPath

from oxios_sandbox.errors import BadInput, Missing
from oxios_sandbox.files import diff
from oxios_sandbox.files.names import shown, unescape
from oxios_sandbox.files.stop import Stop, check
from oxios_sandbox.files.text import BINARY_BYTES
from oxios_sandbox.paths import Files, open_regular
from oxios_sandbox.spec import Overlay
from oxios_sandbox.staging.baseline import Node
from oxios_sandbox.staging.changes import Change, overlay_of, read_link, staged_path

MAX_BYTES = 512 << 10
MAX_FILE_BYTES = 8 << 20
# Bounds the time spent on files whose differences then turn out not to fit.
MAX_READ_BYTES = 128 << 20


class Patch:
    def __init__(self, files: Files, overlays: Sequence[Overlay], max_bytes: int) -> None:
        # True if something was left out for its size.
        self.truncated = False
        self._files = files
        self._overlays = overlays
        self._room = max_bytes
        self._read = 0

    def of(self, changes: Sequence[Change], stopped: Stop) -> bytes:
        """Notes in each change whether the patch has it."""
        parts: dict[str, bytes] = {}
        # Files that git will not remove, and the folders above them: nothing can take their place.
        staying: set[str] = set()
        stuck: set[str] = set()
        for change in sorted(changes, key=_urgency):
            check(stopped)
            blocked = change.path in stuck or (staying and staying & _above(change.path))
            part = b"" if blocked else self._part(change, stopped)
            if part and self._fits(len(part)):
                self._room -= len(part)
                parts[change.path], change.in_diff = part, True
            elif change.before and not change.before.folder:
                if change.after is None:
                    stuck.update(_above(change.path))
                elif change.after.folder:
                    staying.add(change.path)
        return b"".join(parts.get(change.path, b"") for change in changes)

    def _part(self, change: Change, stopped: Stop) -> bytes:
        name = os.fsencode(unescape(shown(self._files, change.path)))
        old_mode, new_mode = _git_mode(change.before), _git_mode(change.after)
        if change.problem or b".git" in name.lower().split(b"/") or not (old_mode or new_mode):
            return b""
        if change.mode_only:
            return diff.unified(name, b"", b"", old_mode, new_mode)
        staged = staged_path(overlay_of(self._overlays, change), change.path)
        try:
            old = self._text(change.path) if old_mode else None
            new = self._text(staged) if new_mode else None
        except (OSError, BadInput, Missing):
            return b""
        if not self._fits(abs(len(old or b"") - len(new or b""))):
            return b""
        if old_mode and new_mode and (old_mode == diff.LINK) != (new_mode == diff.LINK):
            removal = diff.unified(name, old, None, old_mode)
            return removal + diff.unified(name, None, new, new_mode=new_mode)
        return diff.unified(name, old, new, old_mode, new_mode, stopped=stopped)

    def _fits(self, size: int) -> bool:
        self.truncated |= size > self._room
        return size <= self._room

    def _text(self, real: str) -> bytes:
        node = Node.at(real)
        if node and stat.S_ISLNK(node.mode):
            return read_link(real)
        with open_regular(real) as file:
            head = file.read(BINARY_BYTES)
            if b"\0" in head:
                raise BadInput(f"{real} is binary")
            size = os.fstat(file.fileno()).st_size
            if size > MAX_FILE_BYTES or self._read + size > MAX_READ_BYTES:
                self.truncated = True
                raise BadInput(f"{real} is too large")
            self._read += size
            return head + file.read(size)


def _urgency(change: Change) -> tuple[bool, bool, int]:
    """Edits come before a freshly installed tree can use up the room.

    A file that replaces a folder comes last, since it depends on all that the folder held.
    """
    replaces_folder = bool(change.before and change.before.folder)
    return replaces_folder, not (change.before and change.after), change.path.count("/")


def _above(path: str) -> set[str]:
    return set(map(str, PurePosixPath(path).parents))


def _git_mode(node: Node | None) -> int:
    if node and stat.S_ISREG(node.mode):
        return diff.PROGRAM if node.mode & stat.S_IXUSR else diff.FILE
    return diff.LINK if node and stat.S_ISLNK(node.mode) else 0
