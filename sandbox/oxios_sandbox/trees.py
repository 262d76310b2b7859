"""Measures, searches and removes trees that a guest has made, of any depth, following no link."""

from __future__ import annotations

import errno
import math
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from oxios_policies.patterns import Pattern
from oxios_sandbox.errors import Changed
from oxios_sandbox.wire import Message

# What an entry counts for at least, so that empty files use up a limit too.
ENTRY_BYTES = 4096
# Beneath this depth a folder is not held open, and the way back to it is `..`.
_HELD_LEVELS = 32
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE)


class TooLarge(Exception):
    """The tree has more entries than the caller would wait for."""


class Entry(NamedTuple):
    folder: int
    name: str
    status: os.stat_result
    # The names of the folders between the top and it. The list changes as the walk goes on.
    above: list[str]


def walk(top: str, most: float = math.inf, skip: Sequence[str] = ()) -> Iterator[Entry]:
    """Every entry, each folder after its contents. `skip` has paths from the top.

    Raises PermissionError at a closed folder, and Changed if a deep one is moved meanwhile.
    """
    # For each level: a descriptor or -1, the folder's status, and the folders left to enter.
    levels: list[tuple[int, os.stat_result, list[tuple[str, os.stat_result]]]] = []
    above: list[str] = []
    if (fd := _enter(top, None)) is None:
        return
    try:
        while True:
            pending: list[tuple[str, os.stat_result]] = []
            levels.append((fd, os.fstat(fd), pending))
            for name, status in _entries(fd):
                if (most := most - 1) < 0:
                    raise TooLarge
                if not stat.S_ISDIR(status.st_mode):
                    yield Entry(fd, name, status, above)
                elif len(above) > 1 or "/".join([*above, name]) not in skip:
                    pending.append((name, status))
            while True:
                fd, own, pending = levels[-1]
                if pending:
                    name = pending.pop()[0]
                    if (inner := _enter(name, fd)) is not None:
                        break
                    continue
                if not above:
                    return
                if levels[-2][0] < 0:
                    levels[-2] = (os.open("..", _FOLDER, dir_fd=fd), *levels[-2][1:])
                    if not os.path.samestat(os.fstat(levels[-2][0]), levels[-2][1]):
                        raise Changed("a folder was moved while it was being read", "try again")
                os.close(levels.pop()[0])
                yield Entry(levels[-1][0], above.pop(), own, above)
            if len(levels) > _HELD_LEVELS:
                levels[-1] = (-1, own, pending)
                os.close(fd)
            above.append(name)
            fd = inner
    finally:
        for fd, _, _ in levels:
            if fd >= 0:
                os.close(fd)


def _enter(name: str, folder: int | None) -> int | None:
    try:
        return os.open(name, _FOLDER, dir_fd=folder)
    except OSError as error:
        if error.errno in _GONE:
            return None
        raise


def _entries(folder: int) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield entry.name, entry.stat(follow_symlinks=False)


def charge(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, ENTRY_BYTES)


def rounded(length: int) -> int:
    """What a file of this length counts for."""
    return max(-(-length // ENTRY_BYTES), 1) * ENTRY_BYTES


def nearest(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def growth(path: str, length: int, added: bool) -> int:
    """What it takes to give a file this length, or to add that to it, with its missing folders."""
    if missing := path.removeprefix(nearest(path).rstrip("/")).count("/"):
        return rounded(length) + (missing - 1) * ENTRY_BYTES
    return rounded(length) - (0 if added else charge(os.lstat(path)))


def size(top: str, skip: Sequence[str] = (), *, most: float = math.inf) -> int:
    """In bytes, with the top itself. A file with several names counts once."""
    try:
        total, seen = charge(os.lstat(top)), set()
    except FileNotFoundError:
        return 0
    for entry in walk(top, most, skip):
        if entry.status.st_nlink > 1 and not stat.S_ISDIR(entry.status.st_mode):
            if entry.status.st_ino in seen:
                continue
            seen.add(entry.status.st_ino)
        total += charge(entry.status)
    return total


def first_match(top: str, patterns: Sequence[Sequence[Any]], *, most: float = math.inf) -> int:
    """The index of a pattern that covers something in the tree, or -1."""
    masks = [Pattern(base, tuple(parts), False, tuple(but)) for base, parts, but in patterns]
    for number, mask in enumerate(masks):
        if mask.covers(top):
            return number
    for entry in walk(top, most):
        # No pattern has this many parts, and those with `**` match the last names.
        above = entry.above if len(entry.above) < 256 else entry.above[:128] + entry.above[-128:]
        path = "/".join([top, *above, entry.name])
        for number, mask in enumerate(masks):
            if mask.covers(path):
                return number
    return -1


def remove(top: str, *, most: float = math.inf) -> bool:
    """False if something is still adding to it. Nothing is moved, so no mask is left behind."""
    with suppress(Changed):
        for entry in walk(top, most):
            is_folder = stat.S_ISDIR(entry.status.st_mode)
            _try(os.rmdir if is_folder else os.unlink, entry.name, entry.folder)
    _try(os.rmdir, top, None)
    return not os.path.lexists(top)


def _try(removal: Callable[..., None], name: str, folder: int | None) -> None:
    try:
        removal(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in (*_GONE, errno.ENOTEMPTY, errno.EISDIR):
            raise


def serve(request: Message, caller: object) -> Any:
    """In a helper."""
    jobs: dict[str, Callable[..., Any]] = {f.__name__: f for f in (size, first_match, remove)}
    return jobs[request["job"]](*request["arguments"])
