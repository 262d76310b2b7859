"""Entries of another user or group, which are copied into the upper folder before the run.

Overlayfs copies an entry up when it, or anything in it, is first changed. It fails with EOVERFLOW
if the sandbox cannot name the entry's user and group, and a sandbox can name only the kernel's.
"""

from __future__ import annotations

import os
import posixpath
import shutil
import stat
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import ClassVar

from oxios_policies.patterns import Pattern, States, within
from oxios_sandbox.descriptors import beside, opened
from oxios_sandbox.errors import BadInput
from oxios_sandbox.files.stop import Stop, check, checking
from oxios_sandbox.notifications import Allowance
from oxios_sandbox.paths import Files, by_descriptor, status_of
from oxios_sandbox.search import Indexes, Listing, Search
from oxios_sandbox.spec import Overlay
from oxios_sandbox.staging import baseline
from oxios_sandbox.staging.baseline import Node
from oxios_sandbox.staging.changes import staged_path
from oxios_sandbox.staging.prepare import copy_content

MAX_ENTRIES = 50_000
MAX_BYTES = 256 << 20


def find(files: Files, folders: Sequence[str], stopped: Stop) -> list[tuple[str, Node]]:
    """What `baseline.record` returns. It lists a folder again only if that has changed."""
    paths: list[str] = []
    for folder in filterfalse(files.hidden, folders):
        paths += _Foreign(Pattern(folder, ("**",)), files, stopped)(folder)
        _require_few(len(paths))
    # A search also gives each folder that it cannot list.
    found = ((path, status_of(path)) for path in checking(paths, stopped) if path not in folders)
    own = os.geteuid(), os.getegid()
    return [(p, Node.of(each)) for p, each in found if each and (each.st_uid, each.st_gid) != own]


def _require_few(foreign: int) -> None:
    if foreign > baseline.MAX_ENTRIES:
        raise BadInput(
            f"cannot stage more than {baseline.MAX_ENTRIES:,} files of other users or groups",
            "grant a smaller folder to write",
        )


@dataclass(frozen=True)
class _Foreign(Search):
    """For one call. It does not look in hidden folders."""

    files: Files
    stopped: Stop
    found: set[str] = field(default_factory=set)
    indexes: ClassVar[Indexes] = Indexes(8, Allowance(8, 1 / 8))

    @property
    def key(self) -> Hashable:
        return self.files.hiding

    def listing(self, path: str, states: States, fd: int) -> Listing:
        check(self.stopped)
        nodes, others = baseline.entries_in(fd)
        prefix, hidden = path.rstrip("/") + "/", self.files.hides_entry
        inner = (name for name, node in nodes.items() if node.folder and not hidden(prefix, name))
        folders = {prefix + name: (nodes[name].inode, states) for name in inner}
        matches = [prefix + name for name in others if not hidden(prefix, name)]
        self.found.update(matches)
        _require_few(len(self.found))
        return Listing(matches, folders, len(nodes))


class Copies:
    """Folders come first and then the smallest files, for as long as the limits allow."""

    def __init__(
        self, overlay: Overlay, foreign: Sequence[tuple[str, Node]], stopped: Stop
    ) -> None:
        self._overlay = overlay
        # By real path: the original's status, or None if it could not be copied.
        self._made: dict[str, os.stat_result | None] = {}
        room = min(MAX_BYTES, shutil.disk_usage(overlay.upper).free // 2) if foreign else 0
        inside = (entry for entry in foreign if within(entry[0], overlay.folder))
        for real, node in sorted(
            inside, key=lambda each: (not each[1].folder, each[1].size, each[0])
        ):
            check(stopped)
            size = 0 if node.folder else node.size
            if len(self._made) >= MAX_ENTRIES or size > room:
                break
            if self._copy_with_parents(real, stopped):
                room -= size
        # Innermost first, since a folder's mode and times are right only once it is filled.
        self._as_made: dict[str, Node] = {}
        for real in sorted(self._made, reverse=True):
            if status := self._made[real]:
                self._finish(staged_path(overlay, real), status)

    def __len__(self) -> int:
        return len(self._made)

    def drop_untouched(self, upper: str) -> None:
        """Or a change that someone else has made to an original would pass for the run's.

        `upper` is the overlay's, or a copy of it.
        """
        untouched = [path for path, node in self._as_made.items() if node == Node.at(path)]
        for path in untouched:
            in_upper = upper + path.removeprefix(self._overlay.upper)
            with suppress(OSError), beside(in_upper) as (parent, name):
                (os.rmdir if self._as_made[path].folder else os.unlink)(name, dir_fd=parent)

    def _copy_with_parents(self, real: str, stopped: Stop) -> bool:
        missing = []
        while real != self._overlay.folder and real not in self._made:
            missing.append(real)
            real = posixpath.dirname(real)
        for path in reversed(missing):
            # Another guest may have put a link in a folder's place, and nothing goes through one.
            if (parent := posixpath.dirname(path)) != self._overlay.folder:
                status = self._made[parent]
                if not (status and stat.S_ISDIR(status.st_mode)):
                    return False
            self._made[path] = self._copy(path, stopped)
        return bool(missing and self._made[missing[0]])

    def _copy(self, real: str, stopped: Stop) -> os.stat_result | None:
        target = staged_path(self._overlay, real)
        with suppress(OSError), opened(real, os.O_PATH | os.O_NOFOLLOW) as fd:
            status = os.fstat(fd)
            if not _may_change(fd, status):
                return None
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(target, 0o700)
            elif stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink("", dir_fd=fd), target)
            else:
                with open(by_descriptor(fd), "rb") as source, open(target, "xb") as copy:
                    copy_content(source.fileno(), copy.fileno(), stopped)
            return status
        with suppress(OSError):
            os.unlink(target)
        return None

    def _finish(self, path: str, original: os.stat_result) -> None:
        if not stat.S_ISLNK(original.st_mode):
            os.chmod(path, original.st_mode & 0o1777)
        os.utime(path, ns=(original.st_atime_ns, original.st_mtime_ns), follow_symlinks=False)
        self._as_made[path] = Node.of(os.lstat(path))


def _may_change(fd: int, status: os.stat_result) -> bool:
    """Judged for a guest, which has no privileges. A copy is its own, so must add no access."""
    if stat.S_ISLNK(status.st_mode):
        return True
    folder = stat.S_ISDIR(status.st_mode)
    if not (folder or stat.S_ISREG(status.st_mode)):
        return False
    if status.st_uid == os.geteuid():
        return folder or bool(status.st_mode & stat.S_IWUSR)
    if "system.posix_acl_access" in os.listxattr(by_descriptor(fd)):
        # Then the mode does not tell, and for root neither does the system.
        return os.geteuid() != 0 and os.access(by_descriptor(fd), 0o7 if folder else 0o6)
    member = status.st_gid in (os.getegid(), *os.getgroups())
    needed = (0o7 if folder else 0o6) << 3 * member
    return status.st_mode & needed == needed
