"""Holds a file or folder for the length of a block. No link is followed to get to it."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from oxios_sandbox.linux import open_exact


@contextmanager
def opened(path: str, flags: int, beneath: int | None = None, mode: int = 0) -> Iterator[int]:
    fd = open_exact(path, flags, beneath=beneath, mode=mode)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def beside(path: str, beneath: int | None = None) -> Iterator[tuple[int, str]]:
    """The folder above `path` and its name in that, for the calls that take a `dir_fd`."""
    above, name = os.path.split(path)
    with opened(above or ".", os.O_PATH | os.O_DIRECTORY, beneath) as folder:
        yield folder, name


def try_lock(fd: int) -> bool:
    """Locks against other threads and kernels until `fd` is closed. False if one has the lock."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
