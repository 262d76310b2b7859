"""File systems that take several spellings for one name, as those shared from Windows or macOS do.

Masks compare names exactly, so on those `.ENV` would lead past a hidden `.env`.
"""

from __future__ import annotations

import os
import posixpath
import unicodedata
from contextlib import ExitStack

from oxios_sandbox.errors import BadInput
from oxios_sandbox.linux import open_exact


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def ignores_case(path: str) -> bool:
    """Whether `path` exists, and its folder finds it under another case too."""
    twin = _twin(path)
    if twin == path or not (_exists(twin) and _exists(path)):
        return False
    both = {posixpath.basename(path), posixpath.basename(twin)}
    return not both <= set(_names(posixpath.dirname(path)))


def as_stored(path: str) -> str:
    """The path with its last name as its folder lists it."""
    if not ignores_case(path):
        return path
    folder, name = posixpath.split(path)
    names = _names(folder)
    if name in names:
        return path
    for stored in names:
        if folded(stored) == folded(name):
            return posixpath.join(folder, stored)
    # Such as a DOS short name.
    raise BadInput(f"{path} is another name for an entry of its folder", "use the listed name")


def evades_mounts(path: str) -> bool:
    """Whether another spelling leads past a mount on `path`.

    Linux's own file systems give all spellings one directory entry. FUSE and 9P give each its own.
    """
    if not ignores_case(path):
        return False
    with ExitStack() as held:
        entries = set()
        for spelling in (path, _twin(path)):
            fd = open_exact(spelling, os.O_PATH | os.O_NOFOLLOW)
            held.callback(os.close, fd)
            entries.add(os.readlink(f"/proc/self/fd/{fd}"))
    return len(entries) > 1


def _twin(path: str) -> str:
    folder, _, name = path.rpartition("/")
    if name.isascii():
        return f"{folder}/{name.swapcase()}"
    return f"{folder}/" + "".join(c.swapcase() if len(c.swapcase()) == 1 else c for c in name)


def _exists(path: str) -> bool:
    return os.access(path, os.F_OK, follow_symlinks=False)


def _names(folder: str) -> list[str]:
    try:
        fd = open_exact(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return []
    try:
        return os.listdir(fd)
    finally:
        os.close(fd)
