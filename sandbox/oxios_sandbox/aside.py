"""Moves aside what a guest should not have left. Nothing is deleted."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from oxios_policies.patterns import components
from oxios_sandbox.linux import open_exact


@contextmanager
def unlocked(folder: str, access: int) -> Iterator[None]:
    """Gives the owner `access` to a folder for a moment, since a guest can take that away."""
    with ExitStack() as undo:
        if not os.access(folder, access):
            names = components(folder)
            for depth in range(1, len(names) + 1):
                needed = (access if depth == len(names) else os.X_OK) << 6
                with suppress(OSError):
                    fd = open_exact("/" + "/".join(names[:depth]), os.O_PATH | os.O_DIRECTORY)
                    undo.callback(os.close, fd)
                    if (mode := stat.S_IMODE(os.fstat(fd).st_mode)) & needed != needed:
                        os.chmod(f"/proc/self/fd/{fd}", mode | needed)
                        undo.callback(os.chmod, f"/proc/self/fd/{fd}", mode)
        yield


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
