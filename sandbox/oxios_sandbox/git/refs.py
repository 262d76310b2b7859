"""Git follows a symbolic ref to any path, and then writes there and to a log of the same name."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from functools import lru_cache

from oxios_sandbox.git import disk

# One that stays among the refs.
NAME = rb"refs/(?:(?!\.\.)[^\x00-\x20\x7f])++"
_HARMLESS = re.compile(rb"ref: (HEAD|%b)\n?" % NAME)
_MAX_BYTES = 8192


def stray_target(path: str, status: os.stat_result) -> str:
    """Where the ref at `path` leads, if that is out of the refs. Otherwise nothing."""
    with suppress(OSError):
        version = disk.signature(status) if disk.is_settled(status) else object()
        return _stray_target(path, version)
    return ""


@lru_cache(1 << 14)
def _stray_target(path: str, _: object) -> str:
    content = disk.start_of(path, _MAX_BYTES)
    if not content.startswith(b"ref:") or (
        len(content) < _MAX_BYTES and _HARMLESS.fullmatch(content)
    ):
        return ""
    return repr(os.fsdecode(content[4:].strip()[:200]))
