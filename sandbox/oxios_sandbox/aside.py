"""Moves aside what a guest should not have left. Nothing is deleted."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from oxios_policies.patterns import components
from oxios_sandbox import chown
from oxios_sandbox.linux import open_exact


@contextmanager
def unlocked(folder: str, access: int) -> Iterator[None]:
    """Gives the kernel `access` to a folder for a moment, since a guest can take that away."""
    with ExitStack() as undo:
        # In another user's sticky folder, the right to write is not enough to move an entry.
        if not os.access(folder, access) or (access & os.W_OK and is_given_away(folder)):
            names = components(folder)
            for depth in range(1, len(names) + 1):
                needed = access if depth == len(names) else os.X_OK
                with suppress(OSError):
                    fd = open_exact("/" + "/".join(names[:depth]), os.O_PATH | os.O_DIRECTORY)
                    undo.callback(os.close, fd)
                    _unlock(fd, needed, undo)
        yield


def _unlock(fd: int, access: int, undo: ExitStack) -> None:
    path, status = f"/proc/self/fd/{fd}", os.fstat(fd)
    if user := chown.other_user(status):
        if not access & os.W_OK and os.access(path, access):
            return
        chown.give(fd, 0)
        undo.callback(chown.give, fd, user)
    if (mode := stat.S_IMODE(status.st_mode)) >> 6 & access != access:
        os.chmod(path, mode | access << 6)
        undo.callback(os.chmod, path, mode)


def is_given_away(path: str) -> bool:
    """Whether it belongs to another user of the range, and the kernel is not root."""
    try:
        return bool(chown.other_user(os.lstat(path)))
    except OSError:
        return False


def exists(path: str) -> bool:
    """Even in a folder that has been closed."""
    try:
        os.lstat(path)
    except PermissionError:
        with unlocked(posixpath.dirname(path), os.X_OK):
            return os.path.lexists(path)
    except OSError:
        return False
    return True


def move_aside(path: str) -> str:
    """Says what became of it."""
    above, name = posixpath.split(path)
    new = f"{os.fsdecode(os.fsencode(name)[:200])}.refused-{os.urandom(4).hex()}"
    try:
        with unlocked(above, os.W_OK | os.X_OK):
            parent = open_exact(above, os.O_PATH | os.O_DIRECTORY)
            try:
                os.rename(name, new, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                os.close(parent)
    except OSError as error:
        return f"it could not be moved ({error.strerror}), so remove it"
    return f"it was renamed to {new}"
