"""Durable records, locks, and the removal of trees that a guest has made."""

from __future__ import annotations

import errno
import json
import os
import secrets
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from oxios_sandbox.descriptors import beside, opened, try_lock
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.files.stop import Stop, check
from oxios_sandbox.linux import checked, libc
from oxios_sandbox.paths import by_descriptor, open_folder

FORMAT = 1
# Above this many, one flush of the whole file system is quicker than one for each.
_FEW = 64
_READING = os.O_RDONLY | os.O_NONBLOCK


class Damaged(SandboxError):
    """A record that cannot be read, as one that was not durable may be after a power cut."""


def save(path: str, record: dict[str, Any], *, durable: bool = True) -> None:
    with open(path + ".new", "w") as file:
        file.write(json.dumps({"format": FORMAT, **record}))
        file.flush()
        if durable:
            os.fsync(file.fileno())
    os.rename(path + ".new", path)
    if durable:
        flush(os.path.dirname(path), [os.path.dirname(path)])


def load(path: str) -> dict[str, Any] | None:
    try:
        with open(path) as file:
            record: dict[str, Any] = json.load(file)
    except FileNotFoundError:
        return None
    except ValueError:
        raise Damaged(f"{path} is damaged") from None
    if record.get("format") != FORMAT:
        raise SandboxError(
            f"{path} has format {record.get('format')}, and this oxios reads {FORMAT}",
            "use the version of oxios that wrote it",
        )
    return record


def flush(folder: str, paths: Collection[str]) -> None:
    """Gets `paths` onto the disk. They are on the file system of `folder`."""
    if len(paths) <= _FEW:
        with suppress(OSError):
            for path in paths:
                with opened(path, _READING) as fd:
                    os.fsync(fd)
            return
    try:
        with opened(folder, _READING) as fd:
            checked(libc.syncfs(fd))
    except PermissionError:
        os.sync()


@contextmanager
def exclusive(folder: str, stopped: Stop) -> Iterator[None]:
    """Locks a folder against other threads and kernels, waiting until `stopped`."""
    with opened(folder, _READING) as fd:
        while not try_lock(fd):
            check(stopped)
            time.sleep(0.005)
        yield


def set_folder_mode(real: str, mode: int) -> None:
    with open_folder(real) as fd:
        os.chmod(by_descriptor(fd), mode)


def remove_tree(real: str) -> None:
    """Removes a folder, whatever its depth and modes, following no link.

    Folders are moved up to the top before they are emptied, so no path grows long.
    """
    with suppress(FileNotFoundError), beside(real) as (parent, own_name):
        with _entered(parent, own_name) as top:
            while names := os.listdir(top):
                for name in names:
                    if not _unlinked(top, name):
                        _dissolve(top, top, name)
        os.rmdir(own_name, dir_fd=parent)


def _dissolve(top: int, parent: int, name: str) -> None:
    with _entered(parent, name) as folder:
        for child in os.listdir(folder):
            if _unlinked(folder, child):
                continue
            try:
                # Entered first, because moving a folder needs the right to write to it.
                with _entered(folder, child):
                    os.rename(child, secrets.token_hex(8), src_dir_fd=folder, dst_dir_fd=top)
            except OSError as error:
                # The top has no room for another name.
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                _dissolve(top, folder, child)
    os.rmdir(name, dir_fd=parent)


def _unlinked(folder: int, name: str) -> bool:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:
        return False
    return True


@contextmanager
def _entered(parent: int, name: str) -> Iterator[int]:
    with opened(name, os.O_PATH | os.O_DIRECTORY, parent) as handle:
        if os.fstat(handle).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(by_descriptor(handle), stat.S_IRWXU)
        with opened(".", os.O_RDONLY, handle) as fd:
            yield fd
