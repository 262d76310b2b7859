"""What the folders held when the run started: one status for each entry, and no content.

The file has a line for each folder: its path and its entries as JSON, with a tab between them.
"""

from __future__ import annotations

import json
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from oxios_sandbox.descriptors import opened
from oxios_sandbox.errors import BadInput
from oxios_sandbox.files.stop import Stop, check
from oxios_sandbox.paths import Files, explained, lstat, status_of

MAX_ENTRIES = 2_000_000
# File times move in steps of a clock tick, which is at most this long.
_TICK_NS = 10_000_000


class Node(NamedTuple):
    mode: int
    inode: int
    size: int
    modified_ns: int
    # Unlike the time above, a program cannot set this one back.
    changed_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Node:
        return cls(
            status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )

    @classmethod
    def at(cls, real: str) -> Node | None:
        status = status_of(real)
        return None if status is None else cls.of(status)

    @property
    def folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def permissions(self) -> int:
        """The bits of the mode that a stage carries: never setuid or setgid."""
        return self.mode & 0o1777

    def same(self, other: Node | None, *, moved: bool = False) -> bool:
        """Whether `other` is this entry, unaltered. `moved` allows for a rename or a new link."""
        if other is None:
            return False
        if self.folder:
            return other.folder and other.inode == self.inode and (moved or other.mode == self.mode)
        return self[:4] == other[:4] and (moved or self.changed_ns == other.changed_ns)


def record(
    path: str, files: Files, folders: Sequence[str], stopped: Stop
) -> list[tuple[str, Node]]:
    """Returns the entries that are not hidden, and whose user or group is not the kernel's."""
    count = newest = 0
    foreign = []
    pending = list(folders)
    with open(path, "w") as out:
        out.write(f'""\t{json.dumps({folder: Node.at(folder) for folder in folders})}\n')
        while pending:
            check(stopped)
            folder = pending.pop()
            try:
                nodes, others = _list(folder)
            except OSError:
                if folder in folders:
                    with explained(folder):
                        raise
                continue
            count += len(nodes)
            if count > MAX_ENTRIES:
                raise BadInput(
                    f"cannot stage more than {MAX_ENTRIES:,} files",
                    "grant a smaller folder to write",
                )
            out.write(f"{json.dumps(folder)}\t{json.dumps(nodes)}\n")
            prefix = folder.rstrip("/") + "/"
            for name, node in nodes.items():
                newest = max(newest, node.changed_ns)
                if (node.folder or name in others) and not files.hides_entry(prefix, name):
                    if node.folder:
                        pending.append(prefix + name)
                    if name in others:
                        foreign.append((prefix + name, node))
    # Otherwise a second change within the same tick would leave the same times.
    time.sleep(min(max(newest + _TICK_NS - time.time_ns(), 0), _TICK_NS) / 1e9)
    return foreign


def _list(folder: str) -> tuple[dict[str, Node], set[str]]:
    with opened(folder, os.O_RDONLY | os.O_DIRECTORY) as fd:
        return entries_in(fd)


def entries_in(fd: int) -> tuple[dict[str, Node], set[str]]:
    """With the names of those that are another user's or group's."""
    nodes, others, own = {}, set(), (os.geteuid(), os.getegid())
    for name in sorted(os.listdir(fd)):
        with suppress(FileNotFoundError):
            status = os.lstat(name, dir_fd=fd)
            nodes[name] = Node.of(status)
            if (status.st_uid, status.st_gid) != own:
                others.add(name)
    return nodes, others


class Baseline:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[bytes, int] = {}
        offset = 0
        for line in file:
            key = line[: line.index(b"\t")]
            self._offsets[key] = offset + len(key)
            offset += len(line)

    def root(self, folder: str) -> Node:
        return (self.entries("") or {})[folder]

    def entries(self, folder: str) -> dict[str, Node] | None:
        """None if the folder was hidden or could not be read."""
        offset = self._offsets.get(json.dumps(folder).encode())
        if offset is None:
            return None
        self._file.seek(offset)
        return {name: Node(*node) for name, node in json.loads(self._file.readline()).items()}


class Present:
    """Takes a baseline's place for a dry run, which has no commit to check: the folders now."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def root(self, folder: str) -> Node:
        with explained(folder):
            return Node.of(lstat(folder))

    def entries(self, folder: str) -> dict[str, Node] | None:
        with suppress(OSError):
            return None if self._files.hidden(folder) else _list(folder)[0]
        return None
