"""Parts a workspace's packages from the caches that they were installed from.

uv, pnpm and conda install by hard link, so a guest that wrote to such a file would change the
cache, and every other project that uses it. Each is replaced, once, by a copy.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

from oxios_sandbox import linux
from oxios_server.cli.setup.installations import entries, is_venv

MAX_COPIED_BYTES = 1 << 30
MAX_ENTRIES = 500_000
MAX_NESTING = 64
# Counted for each file, so that empty ones are not free.
_BLOCK_BYTES = 4096
_MAX_SAMPLES = 20_000
_MAX_DEPTH = 3
_MAX_FOLDERS = 256
# A name that marks a folder of packages, and one file of each package in it.
_VENV = ("lib/python*/site-packages/*.dist-info/METADATA",)
_SAMPLES = {"pyvenv.cfg": _VENV, "conda-meta": (*_VENV, "bin/*", "lib/*.so*")}
_SKIPPED = (".git", "__pycache__", "target", "build", "dist")
# A project can be its own venv. The rest of it is the user's, hard links and all.
_VENV_PARTS = ("bin", "lib", "lib64", "include", "share", "etc")
_CHANGING = "something else is changing them"


class _CannotCopy(Exception):
    pass


class Shared(NamedTuple):
    folder: str
    # Why it could not be copied, if so.
    reason: str = ""


def separate(writable: Sequence[str], leave: Sequence[str]) -> Iterator[Shared]:
    """Copies the linked packages in these real folders, but for those in `leave`."""
    for top in writable:
        for folder, samples in _package_folders(top):
            inodes = map(_linked_inode, islice(samples, _MAX_SAMPLES))
            if folder not in leave and (linked := set(filter(None, inodes))):
                yield from _copy(folder, linked, folder == top and is_venv(top))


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
    """Through no link, since a few links to each other would make millions of paths."""
    for pattern in patterns:
        *above, last = pattern.split("/")
        folders = [folder]
        for part in above:
            named = (e for path in folders for e in entries(path) if fnmatchcase(e.name, part))
            folders = [entry.path for entry in named if entry.is_dir(follow_symlinks=False)]
        if "*" in last:
            yield from (
                e.path for path in folders for e in entries(path) if fnmatchcase(e.name, last)
            )
        else:
            yield from (f"{path}/{last}" for path in folders)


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


def _linked_files(folder: str, is_project: bool) -> Iterator[tuple[int, str, os.stat_result]]:
    """By descriptor and through no link, since a guest may be at work there."""
    pending, seen = [folder], 0
    while pending:
        path = pending.pop()
        if path.count("/") - folder.count("/") > MAX_NESTING:
            raise _CannotCopy(f"its folders are more than {MAX_NESTING} deep")
        with ExitStack() as stack, suppress(FileNotFoundError):
            stack.callback(os.close, parent := linux.open_exact(path, os.O_RDONLY | os.O_DIRECTORY))
            for entry in list(islice(stack.enter_context(os.scandir(parent)), MAX_ENTRIES + 1)):
                if (seen := seen + 1) > MAX_ENTRIES:
                    raise _CannotCopy(f"it has more than {MAX_ENTRIES:,} files")
                if path == folder and is_project and entry.name not in _VENV_PARTS:
                    continue
                # Another run may be making the same copies.
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(f"{path}/{entry.name}")
                    elif stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                        yield parent, entry.name, status


def _copy(folder: str, samples: set[int], is_project: bool) -> Iterator[Shared]:
    try:
        size = sum(
            status.st_size + _BLOCK_BYTES for _, _, status in _linked_files(folder, is_project)
        )
        if not size:
            return
        if size > MAX_COPIED_BYTES:
            raise _CannotCopy(f"they are more than {MAX_COPIED_BYTES >> 30} GiB")
        # The samples go last, so that a copy that is cut short is taken up again.
        for last in (False, True):
            for parent, name, status in _linked_files(folder, is_project):
                if last or status.st_ino not in samples:
                    if (size := size - status.st_size - _BLOCK_BYTES) < 0:
                        raise _CannotCopy(_CHANGING)
                    _replace(parent, name, status)
    except _CannotCopy as error:
        yield Shared(folder, str(error))
    except OSError as error:
        yield Shared(folder, str(error.strerror).lower())
    else:
        yield Shared(folder)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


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
            # No more than was counted, whatever has the name by now.
            left = status.st_size
            while left and (sent := os.sendfile(new.fileno(), old.fileno(), None, left)):
                left -= sent
            if os.geteuid() == 0:
                os.fchown(new.fileno(), status.st_uid, status.st_gid)
            os.fchmod(new.fileno(), status.st_mode & 0o777)
            # Python's bytecode and pnpm's checks go by the time.
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            now = os.stat(name, dir_fd=parent, follow_symlinks=False)
            # What was saved meanwhile must not be lost.
            if _version(now) == _version(status) == _version(os.fstat(old.fileno())):
                os.replace(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
            elif now.st_nlink > 1:
                raise _CannotCopy(_CHANGING)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=parent)
