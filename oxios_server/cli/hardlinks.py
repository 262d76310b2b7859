"""Parts a workspace's packages from the caches that they were installed from.

uv, pnpm and conda install by hard link, so a guest that wrote to such a file would change the
cache, and every other project that uses it. Each is replaced, once, by a copy.
"""

from __future__ import annotations

import glob
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from oxios_sandbox import linux
from oxios_server.cli.installations import entries

MAX_COPIED_BYTES = 1 << 30
_MAX_DEPTH = 3
_MAX_FOLDERS = 256
# A name that marks a folder of packages, and one file of each package in it.
_VENV = ("lib/python*/site-packages/*.dist-info/METADATA",)
_SAMPLES = {"pyvenv.cfg": _VENV, "conda-meta": (*_VENV, "bin/*", "lib/*.so*")}
_SKIPPED = (".git", "__pycache__", "target", "build", "dist")


class Shared(NamedTuple):
    folder: str
    # Why it could not be copied, if so.
    reason: str = ""


def separate(writable: Sequence[str], leave: Sequence[str]) -> Iterator[Shared]:
    """Copies the linked packages in these real folders, but for those in `leave`."""
    for top in writable:
        for folder, samples in _package_folders(top):
            if folder not in leave and (linked := set(filter(None, map(_linked_inode, samples)))):
                yield Shared(folder, _copy(folder, linked))


def _package_folders(top: str) -> Iterator[tuple[str, Iterator[str]]]:
    """Nearest first, since a large tree is not searched to its end."""
    queue = [(top, 0)]
    for number, (folder, depth) in enumerate(queue):
        inside = entries(folder)
        if mark := next((entry.name for entry in inside if entry.name in _SAMPLES), None):
            yield folder, _matching(folder, _SAMPLES[mark])
            if depth:
                continue
        for entry in inside:
            if not entry.is_dir(follow_symlinks=False) or entry.name in _SKIPPED:
                continue
            if entry.name == "node_modules":
                yield entry.path, _node_samples(entry.path)
            elif depth < _MAX_DEPTH and (number == 0 or len(queue) < _MAX_FOLDERS):
                queue.append((entry.path, depth + 1))


def _matching(folder: str, patterns: Sequence[str]) -> Iterator[str]:
    for pattern in patterns:
        yield from glob.iglob(f"{glob.escape(folder)}/{pattern}")


def _node_samples(folder: str) -> Iterator[str]:
    for entry in entries(f"{folder}/.pnpm"):
        # It is named @scope+name@version.
        name = (entry.name[0] + entry.name[1:].partition("@")[0]).replace("+", "/")
        yield f"{entry.path}/node_modules/{name}/package.json"
    for entry in entries(folder):
        if entry.is_dir(follow_symlinks=False):
            inner = entries(entry.path) if entry.name.startswith("@") else [entry]
            yield from (f"{package.path}/package.json" for package in inner)


def _linked_inode(path: str) -> int:
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            return status.st_ino
    return 0


def _linked_files(folder: str) -> Iterator[tuple[int, str, os.stat_result]]:
    """By descriptor and through no link, since a guest may be at work there."""
    top = linux.open_exact(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for _, _, names, parent in os.fwalk(dir_fd=top):
            for name in names:
                status = os.stat(name, dir_fd=parent, follow_symlinks=False)
                if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    yield parent, name, status
    finally:
        os.close(top)


def _copy(folder: str, samples: set[int]) -> str:
    try:
        sizes = accumulate(status.st_size for _, _, status in _linked_files(folder))
        if any(size > MAX_COPIED_BYTES for size in sizes):
            return f"they are more than {MAX_COPIED_BYTES >> 30} GiB"
        # The samples go last, so that a copy that is cut short is taken up again.
        for last in (False, True):
            for parent, name, status in _linked_files(folder):
                if last or status.st_ino not in samples:
                    _replace(parent, name, status)
    except OSError as error:
        return str(error.strerror).lower()
    return ""


def _replace(parent: int, name: str, status: os.stat_result) -> None:
    temporary = f".oxios-{os.urandom(8).hex()}"
    reading = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with (
        open(os.open(name, reading, dir_fd=parent), "rb") as old,
        open(
            os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb"
        ) as new,
    ):
        try:
            shutil.copyfileobj(old, new)
            new.flush()
            if os.geteuid() == 0:
                os.fchown(new.fileno(), status.st_uid, status.st_gid)
            os.fchmod(new.fileno(), status.st_mode & 0o777)
            # Python's bytecode and pnpm's checks go by the time.
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            os.replace(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            os.unlink(temporary, dir_fd=parent)
            raise
