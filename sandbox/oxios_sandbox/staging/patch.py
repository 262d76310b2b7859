"""The changes as one patch. Each file is in it wholly or not at all, so it always applies."""

from __future__ import annotations

import os
import stat

from oxios_sandbox.errors import BadInput, Missing
from oxios_sandbox.files import diff
from oxios_sandbox.files.names import shown, unescape
from oxios_sandbox.files.text import BINARY_BYTES
from oxios_sandbox.paths import Files, open_regular
from oxios_sandbox.spec import Overlay
from oxios_sandbox.staging.baseline import Node
from oxios_sandbox.staging.changes import Change, read_link, staged_path

MAX_BYTES = 512 << 10
MAX_FILE_BYTES = 8 << 20
# Bounds the time spent on files whose differences then turn out not to fit.
MAX_READ_BYTES = 128 << 20


class Patch:
    def __init__(self, files: Files, max_bytes: int = MAX_BYTES) -> None:
        self.content = bytearray()
        # True if text was left out for its size.
        self.truncated = False
        self._files = files
        self._max_bytes = max_bytes
        self._read = 0

    def add(self, overlay: Overlay, change: Change) -> None:
        """Adds a change if git can express it, and notes that in the change."""
        name = os.fsencode(unescape(shown(self._files, change.path)))
        old_mode, new_mode = _git_mode(change.before), _git_mode(change.after)
        if change.problem or b".git" in name.lower().split(b"/") or not (old_mode or new_mode):
            return
        try:
            if change.mode_only:
                part = diff.unified(name, b"", b"", old_mode, new_mode)
            else:
                old = self._text(change.path) if old_mode else None
                new = self._text(staged_path(overlay, change.path)) if new_mode else None
                if old_mode and new_mode and (old_mode == diff.LINK) != (new_mode == diff.LINK):
                    part = diff.unified(name, old, None, old_mode)
                    part += diff.unified(name, None, new, new_mode=new_mode)
                else:
                    part = diff.unified(name, old, new, old_mode, new_mode)
        except (OSError, BadInput, Missing):
            return
        if len(self.content) + len(part) > self._max_bytes:
            self.truncated = True
        elif part:
            self.content += part
            change.in_diff = True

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
            return head + file.read(MAX_FILE_BYTES)


def _git_mode(node: Node | None) -> int:
    if node and stat.S_ISREG(node.mode):
        return diff.PROGRAM if node.mode & stat.S_IXUSR else diff.FILE
    return diff.LINK if node and stat.S_ISLNK(node.mode) else 0
