"""Whether git tracks a file, without running git."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import lru_cache

from oxios_sandbox.git import disk, pointers


def may_be_tracked(path: str) -> bool:
    """In the nearest repository. It errs towards yes."""
    tree = path
    while tree := tree.rpartition("/")[0]:
        if os.access(entry := f"{tree}/.git", os.F_OK):
            folder = entry if os.path.isdir(entry) else pointers.git_folder(entry)
            return _is_named(folder, disk.signature_at(f"{folder}/index"), path[len(tree) + 1 :])
    return False


@lru_cache(1024)
def _is_named(folder: str, version: disk.Signature | None, name: str) -> bool:
    if not version:
        return False
    with suppress(OSError):
        content = _index(folder, version)
        # Version 4 does not spell paths out, and a split index keeps them in another file.
        split = any(file.startswith("sharedindex.") for file in os.listdir(folder))
        return split or content[7:8] == b"\4" or os.fsencode(name) + b"\0" in content
    return True


@lru_cache(1)
def _index(folder: str, _: disk.Signature) -> bytes:
    return disk.read(f"{folder}/index", disk.MAX_INDEX_BYTES)
