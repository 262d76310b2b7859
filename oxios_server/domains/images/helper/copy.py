"""The helper that copies a sandbox's own files into a new layer.

Guests may be changing them. So it goes from descriptor to descriptor, follows no link, and passes
over whatever is no longer what it was.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from oxios._shared.units import show_size
from oxios.errors import Conflict, InvalidRequest
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains.images import limits
from oxios_server.domains.images.helper.writing import (
    BLOCK,
    FOLDER,
    NEW_FILE,
    OPAQUE,
    Meta,
    NewLayer,
    explained,
)

_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_CHANGED = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.ENXIO, errno.EWOULDBLOCK)
# By how much the files may grow between being measured and being copied, beyond twice their size.
_GROWTH = 64 << 20


class Entry(NamedTuple):
    # In the layer.
    path: str
    status: os.stat_result
    # Of a folder or a regular file.
    fd: int | None = None
    # Of a link.
    target: str = ""


@explained
def copy(request: Message, caller: Caller) -> Message | None:
    """Says first how large they are, and waits to be told to go on."""
    layer = NewLayer(request)
    sizes = {}
    for count, entry in enumerate(_entries(request["folders"], layer), 1):
        if count > limits.ENTRIES:
            raise InvalidRequest(f"it has over {limits.ENTRIES:,} entries")
        sizes[entry.status.st_dev, entry.status.st_ino] = max(BLOCK, entry.status.st_blocks * 512)
    if (size := sum(sizes.values())) > limits.BYTES:
        raise InvalidRequest(f"its files are over {show_size(limits.BYTES)}")
    caller.send({"done": size})
    if caller.receive()[0] is None:
        return None
    copier = _Copier(layer, request["left_out"], request["lower"])
    layer.room.most = 2 * size + _GROWTH + BLOCK * count
    for entry in _entries(request["folders"], layer):
        copier.add(entry)
    return layer.result()


def _entries(folders: dict[str, int], layer: NewLayer) -> Iterator[Entry]:
    """A folder comes after what is in it."""
    # Under the root, these are only mount points.
    covered = {path.partition("/")[0] for path in folders}
    for path in sorted(folders, reverse=True):
        with _opened(folders[path], ".") as fd:
            if fd is None:
                raise Conflict("the sandbox has ended")
            yield from _walk(fd, path, layer, set() if path else covered)


def _walk(folder: int, path: str, layer: NewLayer, skipped: set[str]) -> Iterator[Entry]:
    layer.place(path)
    for name in set(os.listdir(folder)) - skipped:
        child = os.path.join(path, name)
        try:
            status = os.lstat(name, dir_fd=folder)
            target = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(status.st_mode) else ""
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EINVAL):
                raise
            continue
        if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            yield Entry(child, status, target=target)
            continue
        with _opened(folder, name) as fd:
            if fd is not None and stat.S_ISDIR((status := os.fstat(fd)).st_mode):
                yield from _walk(fd, child, layer, set())
            elif stat.S_ISREG(status.st_mode) and fd is not None:
                yield Entry(child, status, fd)
    yield Entry(path, os.fstat(folder), folder)


@contextmanager
def _opened(folder: int, name: str) -> Iterator[int | None]:
    with ExitStack() as held:
        try:
            held.callback(os.close, fd := os.open(name, _READING, dir_fd=folder))
        except OSError as error:
            if error.errno not in _CHANGED:
                raise
            fd = -1
        yield fd if fd >= 0 else None


class _Copier:
    def __init__(
        self, layer: NewLayer, left_out: dict[str, bytes | None], lower: list[str]
    ) -> None:
        self._layer, self._left_out, self._lower = layer, left_out, lower
        # Where each file with several names went first.
        self._copied: dict[tuple[int, int], str] = {}

    def add(self, entry: Entry) -> None:
        status, path = entry.status, self._layer.place(entry.path)
        if entry.path in self._left_out and self._as_it_was_made(entry, path):
            return
        self._layer.count()
        os.makedirs(path if stat.S_ISDIR(status.st_mode) else os.path.dirname(path), exist_ok=True)
        if entry.fd is None:
            if entry.target:
                os.symlink(entry.target, path)
            else:
                # A whiteout, a FIFO or a socket. No guest can make another device.
                os.mknod(path, stat.S_IFMT(status.st_mode), 0)
            self._layer.settle(path, Meta.of(status))
        elif stat.S_ISDIR(status.st_mode):
            self._finish(entry.fd, os.open(path, FOLDER), status)
        elif not self._linked(status, path):
            self._layer.copy(entry.fd, fd := os.open(path, NEW_FILE, 0o600))
            self._finish(entry.fd, fd, status)

    def _linked(self, status: os.stat_result, path: str) -> bool:
        if status.st_nlink > 1:
            first = self._copied.setdefault((status.st_dev, status.st_ino), path)
            # It may have too many names already, or this Landlock may forbid it.
            with suppress(OSError):
                os.link(first, path)
                return True
        return False

    def _finish(self, source: int, target: int, status: os.stat_result) -> None:
        for name in _attributes(source):
            # A guest can set overlayfs's own in its /tmp, and they would lead it elsewhere.
            if name.startswith("user.") and not name.startswith("user.overlay."):
                with suppress(OSError):
                    os.setxattr(target, name, os.getxattr(source, name))
        if stat.S_ISDIR(status.st_mode) and _is_opaque(source):
            os.setxattr(target, OPAQUE, b"y")
        self._layer.settle(target, Meta.of(status))
        os.close(target)

    def _as_it_was_made(self, entry: Entry, path: str) -> bool:
        if entry.fd is None:
            return bool(entry.target)
        if stat.S_ISREG(entry.status.st_mode):
            content = self._left_out[entry.path] or b""
            return os.pread(entry.fd, len(content) + 1, 0) in (content, b"")
        below = (f"{layer}/{entry.path}" for layer in self._lower)
        hides = _is_opaque(entry.fd) and any(
            os.path.realpath(p) == p and os.path.isdir(p) for p in below
        )
        return not (hides or os.path.exists(path))


def _attributes(fd: int) -> list[str]:
    with suppress(OSError):
        return os.listxattr(fd)
    return []


def _is_opaque(fd: int) -> bool:
    return OPAQUE in _attributes(fd) and os.getxattr(fd, OPAQUE) == b"y"
