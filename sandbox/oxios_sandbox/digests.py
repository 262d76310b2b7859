"""Tells one content of a file from another, where a write through a mapping moves no time."""

from __future__ import annotations

import hashlib
import os

from oxios_sandbox.descriptors import opened


def digest(path: str, size: int, beneath: int | None = None) -> str:
    """Reads little more than `size` bytes, since the file may be growing. Raises OSError."""
    found = hashlib.sha256()
    with opened(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, beneath) as fd:
        for offset in range(0, size, 1 << 20):
            found.update(os.pread(fd, 1 << 20, offset))
    return found.hexdigest()
