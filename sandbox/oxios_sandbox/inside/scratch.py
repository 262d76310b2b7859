"""The scratch space: one size-capped file system in memory for /tmp, /dev/shm and the home."""

from __future__ import annotations

import os
import stat

from oxios_sandbox import layout
from oxios_sandbox.inside import mounts
from oxios_sandbox.inside.mounts import NO_DEV, NO_SUID

_ROOT = f"{layout.PRIVATE}/scratch"
# Where each of its folders is shown. A grant can lie beneath the first place, or cover it.
FOLDERS = {"tmp": ("/tmp", layout.TMP), "shm": ("/dev/shm",), "home": (layout.HOME,)}


def make() -> None:
    os.mkdir(_ROOT)
    mounts.mount("tmpfs", _ROOT, NO_SUID | NO_DEV, "mode=755")
    for name, targets in FOLDERS.items():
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


class Skeleton:
    """What a plan has put in the scratch space, and mounted on it."""

    def __init__(self) -> None:
        size, self._device = os.statvfs(_ROOT), os.stat(_ROOT).st_dev
        self._options = f"mode=755,size={size.f_blocks * size.f_frsize},nr_inodes={size.f_files}"
        # Path, mode, and a file's content or a link's target. Folders come before what they hold.
        self._entries: list[tuple[str, int, bytes]] = []
        self._shown: list[tuple[str, str]] = []
        self._mounted: list[str] = []
        for name, targets in FOLDERS.items():
            source = f"{_ROOT}/{name}"
            self._shown += ((source, path) for path in targets if not self._is_covered(path))
            self._note(source, "" if self._is_covered(targets[0]) else targets[0])

    def renew(self) -> None:
        """Covers the scratch space with a new one that holds just the same."""
        trees = [(mounts.copy_of(path, 0, os.O_NOFOLLOW), path) for path in self._mounted]
        mounts.mount("tmpfs", _ROOT, NO_SUID | NO_DEV, self._options)
        for path, mode, content in self._entries:
            if stat.S_ISDIR(mode):
                os.mkdir(path, mode)
            elif stat.S_ISLNK(mode):
                os.symlink(content, path)
            else:
                fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(mode))
                os.write(fd, content)
                os.close(fd)
        for source, target in self._shown:
            mounts.show(source, target)
        for tree, path in trees:
            mounts.attach(tree, path)

    def _is_covered(self, path: str) -> bool:
        return os.lstat(path).st_dev != self._device

    def _note(self, path: str, seen_at: str) -> None:
        mode, content = os.lstat(path).st_mode, b""
        if stat.S_ISLNK(mode):
            content = os.fsencode(os.readlink(path))
        elif stat.S_ISREG(mode):
            with open(path, "rb") as file:
                content = file.read()
        self._entries.append((path, mode, content))
        if seen_at and self._is_covered(seen_at):
            self._mounted.append(seen_at)
            seen_at = ""
        for name in os.listdir(path) if stat.S_ISDIR(mode) else ():
            self._note(f"{path}/{name}", seen_at and f"{seen_at}/{name}")
