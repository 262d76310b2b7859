"""Follows the changes in a folder, through inotify."""

from __future__ import annotations

import errno
import os
import re
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from oxios_policies.patterns import within
from oxios_sandbox import linux
from oxios_sandbox.descriptors import opened
from oxios_sandbox.errors import BadInput, Unenforceable
from oxios_sandbox.files.names import escape, locate, shown
from oxios_sandbox.files.stop import Stop, check, never
from oxios_sandbox.paths import Files, by_descriptor, explained, lstat, status_of
from oxios_sandbox.wire import readable

MAX_FOLDERS = 4096
_WRITE, _CHMOD, _FROM, _TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_SELF_DELETED, _SELF_MOVED, _OVERFLOW, _IGNORED = 0x400, 0x800, 0x4000, 0x8000
_NOT_UNLINKED, _IS_FOLDER = 0x4000000, 0x40000000
_NAMES = {_WRITE: "write", _CHMOD: "chmod", _FROM: "rename", _DELETE: "remove"}
_WANTED = sum(_NAMES) | _TO | _CREATE | _SELF_DELETED | _SELF_MOVED | _NOT_UNLINKED
_EVENT = struct.Struct("iIII")
_POLL_SECONDS = 0.1
# The file tools' drafts, and what Linux calls a file that has no name yet.
_DRAFT, _NAMELESS = re.compile(r"\.oxios-[0-9a-f]{16}"), re.compile(r"#\d+")


@dataclass(frozen=True)
class Event:
    event: str
    path: str
    name: str
    folder: bool


def watch(
    files: Files, path: str, *, recursive: bool = False, stopped: Stop = never
) -> Iterator[Event]:
    """Ends once the folder is no longer at its path."""
    root = locate(files, path)
    if (fd := linux.libc.inotify_init1(os.O_CLOEXEC)) < 0:
        raise _no_room()
    try:
        with explained(root):
            yield from _Watcher(files, root, fd, recursive, stopped).events()
    finally:
        os.close(fd)


def _no_room() -> BadInput:
    return BadInput(
        "the host allows no more watches", "raise the sysctls in fs.inotify", errno="ENOSPC"
    )


class _Watcher:
    def __init__(self, files: Files, root: str, fd: int, recursive: bool, stopped: Stop) -> None:
        self._files = files
        self._root = root
        self._fd = fd
        self._recursive = recursive
        self._stopped = stopped
        # By inotify's number for each.
        self._folders: dict[int, str] = {}
        # Pairs the two halves of the latest rename of a draft.
        self._draft = 0

    def events(self) -> Iterator[Event]:
        first = lstat(self._root)
        yield from self._begin("start")
        while self._folders:
            check(self._stopped)
            ready = readable(self._fd, _POLL_SECONDS)
            # Linux says nothing when a folder above is renamed, perhaps out of the grant.
            now = status_of(self._root)
            if ready or readable(self._fd, 0):
                yield from self._read()
            if self._folders and not (now and os.path.samestat(first, now)):
                yield self._end("remove")

    def _read(self) -> Iterator[Event]:
        data, at = os.read(self._fd, 1 << 20), 0
        while at < len(data):
            number, mask, cookie, size = _EVENT.unpack_from(data, at)
            at += _EVENT.size + size
            name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
            if mask & _OVERFLOW:
                yield from self._begin("overflow")
            elif (folder := self._folders.get(number)) is None:
                continue
            elif name:
                yield from self._changed(folder.rstrip("/") + "/", name, mask, cookie)
            elif folder == self._root and mask & (_SELF_DELETED | _SELF_MOVED | _IGNORED):
                yield self._end("rename" if mask & _SELF_MOVED else "remove")
            elif mask & _IGNORED:
                del self._folders[number]

    def _changed(self, prefix: str, name: str, mask: int, cookie: int) -> Iterator[Event]:
        real, is_folder = prefix + name, bool(mask & _IS_FOLDER)
        if is_folder and mask & _FROM:
            self._forget(real)
        if _DRAFT.fullmatch(name):
            self._draft = cookie or self._draft
        elif self._files.hides_entry(prefix, name):
            return
        elif mask & (_CREATE | _TO):
            from_draft = bool(cookie) and cookie == self._draft and not is_folder
            yield self._event("write" if from_draft else "create", real, is_folder)
            if is_folder and self._recursive:
                # It may have been filled before it was watched.
                for inner, inner_is_folder in self._add(real):
                    yield from self._found(inner, inner_is_folder)
            elif mask & _CREATE and _has_content(real):
                yield self._event("write", real, False)
        elif not _NAMELESS.fullmatch(name) or mask & (_FROM | _DELETE) or status_of(real):
            yield from (self._event(_NAMES[bit], real, is_folder) for bit in _NAMES if mask & bit)

    def _found(self, real: str, is_folder: bool) -> Iterator[Event]:
        yield self._event("create", real, is_folder)
        if _has_content(real):
            yield self._event("write", real, False)

    def _begin(self, event: str) -> Iterator[Event]:
        self._forget(self._root)
        for _ in self._add(self._root):
            pass
        yield self._event(event, self._root, True)

    def _end(self, event: str) -> Event:
        self._folders.clear()
        return self._event(event, self._root, True)

    def _add(self, top: str) -> Iterator[tuple[str, bool]]:
        """Watches a tree, and yields what is in it. A folder that cannot be entered is left out."""
        pending = [top]
        while pending:
            check(self._stopped)
            path = pending.pop()
            prefix, found = path.rstrip("/") + "/", []
            with (
                suppress(*() if path == self._root else (OSError,)),
                opened(path, os.O_RDONLY | os.O_DIRECTORY) as fd,
            ):
                self._folders[self._watch(fd)] = path
                if self._recursive:
                    with os.scandir(fd) as entries:
                        found = [(e.name, e.is_dir(follow_symlinks=False)) for e in entries]
            for name, is_folder in found:
                if not (self._files.hides_entry(prefix, name) or _DRAFT.fullmatch(name)):
                    pending += [prefix + name] * is_folder
                    yield prefix + name, is_folder

    def _watch(self, fd: int) -> int:
        if len(self._folders) >= MAX_FOLDERS:
            raise BadInput(f"{self._root} has over {MAX_FOLDERS} folders", "watch a part of it")
        try:
            path = by_descriptor(fd).encode()
            return linux.checked(linux.libc.inotify_add_watch(self._fd, path, _WANTED))
        except OSError as error:
            if error.errno == errno.ENOSYS:
                raise Unenforceable(
                    "without user namespaces, nothing can be watched from inside a sandbox",
                    "watch a granted folder without sandbox_id",
                ) from None
            raise _no_room() if error.errno == errno.ENOSPC else error from None

    def _forget(self, top: str) -> None:
        for number in [n for n, path in self._folders.items() if within(path, top)]:
            linux.libc.inotify_rm_watch(self._fd, number)
            del self._folders[number]

    def _event(self, event: str, real: str, is_folder: bool) -> Event:
        name = real[len(self._root) :].lstrip("/") or "."
        return Event(event, shown(self._files, real), escape(name), is_folder)


def _has_content(real: str) -> bool:
    """A file that is linked into place, as the file tools' are, was written unseen."""
    status = status_of(real)
    return status is not None and stat.S_ISREG(status.st_mode) and status.st_size > 0
