"""Fills a new sandbox's scratch space from that of one which has ended."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress

from oxios_sandbox.staging.prepare import copy_content


def carry(source: int, target: str, prefix: str, left_out: Mapping[str, bytes | None]) -> None:
    """Nothing changes either tree meanwhile. `prefix` and `left_out` are as in OwnFiles."""
    pending, folders = [(f"/proc/self/fd/{source}/", target, prefix)], []
    # Where each file with several names went first.
    copied: dict[int, str] = {}
    while pending:
        old_folder, new_folder, above = pending.pop()
        for entry in list(os.scandir(old_folder)):
            found, new = entry.stat(follow_symlinks=False), f"{new_folder}/{entry.name}"
            if stat.S_ISDIR(found.st_mode):
                os.mkdir(new)
                pending.append((entry.path, new, f"{above}/{entry.name}"))
                folders.append((entry.path, new, found))
            elif _is_the_kernels(entry, left_out.get(f"{above}/{entry.name}", False)):
                continue
            elif (first := copied.setdefault(found.st_ino, new)) != new:
                os.link(first, new, follow_symlinks=False)
            else:
                _copy(entry.path, new, found)
                _finish(entry.path, new, found)
    for old, new, found in reversed(folders):
        _finish(old, new, found)


def _is_the_kernels(entry: os.DirEntry[str], made: bytes | bool | None) -> bool:
    """The new sandbox gets its own."""
    if made is False or not entry.is_file(follow_symlinks=False):
        return made is None and entry.is_symlink()
    content = made if isinstance(made, bytes) else b""
    with open(entry.path, "rb") as file:
        return file.read(len(content) + 1) == content


def _copy(old: str, new: str, found: os.stat_result) -> None:
    if stat.S_ISLNK(found.st_mode):
        os.symlink(os.readlink(old), new)
    elif stat.S_ISREG(found.st_mode):
        with open(old, "rb") as source, open(new, "xb") as target:
            copy_content(source.fileno(), target.fileno(), lambda: False)
    else:
        # A FIFO, a socket, or an overlay's mark for something deleted.
        os.mknod(new, stat.S_IFMT(found.st_mode), 0)


def _finish(old: str, new: str, found: os.stat_result) -> None:
    # With one id, there is nobody else to give it to.
    with suppress(OSError):
        os.chown(new, found.st_uid, found.st_gid, follow_symlinks=False)
    shutil.copystat(old, new, follow_symlinks=False)
