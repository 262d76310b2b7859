"""The digest that pins a program: its files' names, contents and executable bits, and its links."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path


def entries(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Every file and link, by relative path, in a fixed order."""
    with os.scandir(folder) as listing:
        found = sorted(listing, key=lambda entry: entry.name)
    for entry in found:
        if entry.is_dir(follow_symlinks=False):
            yield from entries(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.stat(follow_symlinks=False)


def digest_of(folder: Path) -> str:
    whole = hashlib.sha256(b"oxios program 1\0")
    for name, status in entries(folder):
        if stat.S_ISREG(status.st_mode):
            kind = "executable" if status.st_mode & 0o100 else "file"
            with (folder / name).open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        else:
            kind, content = "link", os.readlink(folder / name)
        whole.update(os.fsencode(f"{kind}\0{name}\0{content}\0"))
    return whole.hexdigest()


def fingerprint(folder: Path) -> int:
    """Changes whenever the digest may have, and reads no file."""
    return hash(tuple((name, s.st_ino, s.st_size, s.st_ctime_ns) for name, s in entries(folder)))
