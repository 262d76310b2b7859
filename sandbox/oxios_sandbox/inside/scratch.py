"""The scratch space: one size-capped file system in memory for /tmp, /dev/shm and the home."""

from __future__ import annotations

import os
import stat

from oxios_sandbox import layout
from oxios_sandbox.inside import mounts
from oxios_sandbox.inside.mounts import NO_DEV, NO_SUID

_ROOT = f"{layout.PRIVATE}/scratch"
# Where each of its folders is shown. A grant can lie beneath the first place, or cover it.
_FOLDERS = {"tmp": ("/tmp", layout.TMP), "shm": ("/dev/shm",), "home": (layout.HOME,)}


def make() -> None:
    os.mkdir(_ROOT)
    mounts.mount("tmpfs", _ROOT, NO_SUID | NO_DEV, "mode=755")
    for name, targets in _FOLDERS.items():
        os.mkdir(f"{_ROOT}/{name}", 0o700)
        for target in targets:
            os.mkdir(target)
            mounts.show(f"{_ROOT}/{name}", target)


def resize(size: int) -> None:
    options = f"size={max(size, 4096)},nr_inodes={max(size // 4096, 1024)}"
    mounts.mount("", _ROOT, mounts.REMOUNT | NO_SUID | NO_DEV, options)


def _new_place() -> str:
    return f"{_ROOT}/{len(os.listdir(_ROOT))}"


def layer(path: str) -> bool:
    """Sends the writes to a read-only path here. False where Linux cannot, and it stays so."""
    place = _new_place()
    try:
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as original, open(place, "xb") as copy:
                copy.write(original.read(1 << 16))
            mounts.attach(mounts.copy_of(place, 0), path)
        else:
            for folder in (place, f"{place}/upper", f"{place}/work"):
                os.mkdir(folder, 0o755)
            mounts.overlay(path, f"{place}/upper", f"{place}/work", host="")
    except OSError:
        return False
    return True


def cover(folder: str, shared: list[tuple[str, bool]]) -> bool:
    """Covers a folder with an empty one, through which the `shared` entries still show."""
    paths = [(f"{folder}/{name}", 0 if writable else mounts.READ_ONLY) for name, writable in shared]
    trees = [(mounts.copy_of(path, attributes, os.O_NOFOLLOW), path) for path, attributes in paths]
    os.mkdir(place := _new_place(), 0o755)
    mounts.attach(mounts.copy_of(place, 0), folder)
    for tree, path in trees:
        mounts.attach(tree, path, create=True)
    return True
