"""What the repositories that a guest can write directly held before it ran."""

from __future__ import annotations

import copy
import os
import stat
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

from oxios_policies.patterns import within_any
from oxios_sandbox.aside import unlocked
from oxios_sandbox.descriptors import opened
from oxios_sandbox.digests import digest
from oxios_sandbox.git import disk, running
from oxios_sandbox.git.entries import Kind, is_nested, is_temporary, kind_of
from oxios_sandbox.git.running import Roots
from oxios_sandbox.git.survey import Survey
from oxios_sandbox.links import resolved

_SEARCHED = ("hooks", "rebase-merge", "rebase-apply", "sequencer", "remotes", "branches")
_ALTERNATES = ("objects/info/alternates", "objects/info/http-alternates")
# Past this, a file that changes is reviewed as if it were new.
_MAX_BYTES = 16 << 20
_inheriting = threading.Lock()


class File(NamedTuple):
    mode: int
    # Equal to another only if the file has not been touched.
    version: object
    # Of a regular file other than an index, or else a link's target.
    content: bytes | str | None


class Baseline:
    """The guest cannot change what is `masked`, nor a git folder that `is_copied`."""

    def __init__(
        self, survey: Survey, masked: Collection[str], is_copied: Callable[[str], bool]
    ) -> None:
        self.survey, self._masked, self._is_copied = survey, masked, is_copied
        self.order = time.monotonic_ns()
        self._elders = _elders(roots := survey.reviewer.roots)
        # Those of ended commands whose folders this one's guests may have come to write.
        self.inherited: tuple[Baseline, ...] = ()
        self._roots = {root: inode(root) for root in roots}
        self._mounts = {path: _folder_version(path) for path in masked if within_any(path, roots)}
        # When the oldest guest that may still be running there started.
        self.since_ns: int = running.since_ns(elder for elder, _ in self._elders)
        self._room = _MAX_BYTES
        self._safe = frozenset(filter(self.is_safe, survey.found.folders))
        self._always_masked: set[str] = set(masked)
        for other in (near := running.near(survey.scope)):
            doubted = self._always_masked - other._always_masked
            self._always_masked -= {path for path in doubted if within_any(path, other._roots)}
        self._folders = {inode(folder): folder for folder in survey.found.folders - self._safe}
        paths = [*survey.found.pointers, *survey.found.links]
        for folder in self._folders.values():
            paths += (f"{folder}/{name}" for name in control_files(folder, survey))
        self._files = {path: file for path in paths if (file := self._read(path))}
        self.mentioned = {path: disk.signature_at(path) for path in survey.mentioned}
        # Programs that no mask could cover, as they were missing or not yet named.
        self.unmasked = {path for path in (*survey.run, *survey.held) if not os.path.exists(path)}
        self.unmasked.update(map(resolved, tuple(self.unmasked)))
        named = survey.named.items()
        own = {path for path, tree in named if all(o._vouches(path, tree) for o in near)}
        # Its guests can take the settings for these out for a while, and put them back.
        self.programs: set[str] = (
            {*own, *filter(None, map(resolved, own))} if self._folders else set()
        )
        self.programs.update(*(o.programs for o in near if running.shared(tuple(o._roots), roots)))
        # The programs that the user has named, as far as that can be told.
        self.vouched: set[str] = own.union(self.programs, *(other.programs for other in near))
        running.baselines[self] = None

    def _vouches(self, path: str, tree: str) -> bool:
        """That none of its guests has made the repository of that tree name that program."""
        if path in self.vouched or not within_any(f"{tree}/.git", self._roots):
            return True
        folders = self.survey.folders_of(tree)
        return bool(folders) and folders <= self._safe

    def hand_over(self) -> None:
        """A guest whose folder or mask has been moved can write where its own check does not look.

        So this check is made again when that guest ends.
        """
        for other in running.near(self.survey.scope):
            if other is not self and other._may_be_loose(self):
                kept = copy.copy(self)
                kept.inherited, kept._is_copied = (), partial(within_any, roots=self._safe)
                with _inheriting:
                    newest_first = (kept, *self.inherited, *other.inherited)
                    other.inherited = tuple({e.survey.view: e for e in newest_first}.values())

    def _may_be_loose(self, mover: Baseline) -> bool:
        masks = (p for p in self._mounts if within_any(p, mover._roots) and not mover.is_masked(p))
        return self.is_running and (
            any(inode(root) != was for root, was in self._roots.items())
            or any(_folder_version(path) != self._mounts[path] for path in masks)
        )

    def retire(self) -> None:
        """Once its guests have ended, and what they left has been checked."""
        running.baselines.pop(self, None)

    @property
    def is_running(self) -> bool:
        return self in running.baselines

    def is_masked(self, path: str) -> bool:
        return within_any(path, self._masked)

    def was_always_masked(self, path: str) -> bool:
        """From its own guests, and from the older ones that could reach it."""
        return within_any(path, self._always_masked)

    def is_safe(self, folder: str) -> bool:
        return self.is_masked(folder) or self._is_copied(folder)

    def was_unmasked(self, program: str) -> bool:
        return program in self.unmasked or program in self.trusted(program).unmasked

    def untouched_programs(self, beside: str) -> set[str]:
        """The user's, which every guest that could reach them has had masked."""
        views = {self, self.trusted(beside)}
        named = {path for each in views for path in each.survey.run} & self.vouched
        return {path for path in named if not any(each.was_unmasked(path) for each in views)}

    def is_untouched(self, path: str) -> bool:
        with suppress(OSError):
            if file := self.file(path):
                return file.version == _version(path, os.lstat(path))
        return False

    def trusted(self, path: str) -> Baseline:
        """This one may hold what the guest of an older sandbox has planted, and not yet ended."""
        for elder, shared in self._elders:
            if within_any(path, shared) and path not in elder._safe:
                return elder
        return self

    def file(self, path: str) -> File | None:
        return self._files.get(path)

    def moved_from(self, folder: str) -> str:
        return self._folders.get(inode(folder), folder)

    def _read(self, path: str) -> File | None:
        file = file_at(path, self._room)
        self._room -= len(file.content or "") if file else 0
        return file


def _elders(roots: Roots) -> list[tuple[Baseline, Roots]]:
    """Oldest first, each with the folders where some guest has been running ever since."""
    found: dict[object, tuple[Baseline, Roots]] = {}
    chains = ((*other._elders, (other, tuple(other._roots))) for other in running.now())
    for elder, theirs in sorted(chain(*chains), key=lambda each: each[0].order):
        if shared := running.shared(theirs, roots):
            found.setdefault((shared, elder._safe), (elder, shared))
    return list(found.values())


def inode(folder: str) -> int:
    return (disk.signature_at(folder) or (0, 0))[1]


def _folder_version(path: str) -> object:
    """Its inode alone will not do, since a new folder may be given the same."""
    with suppress(OSError):
        return disk.version(status) if stat.S_ISDIR((status := os.lstat(path)).st_mode) else None
    return object()


def file_at(path: str, room: int = disk.MAX_CONTROL_BYTES) -> File | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    content: bytes | str | None = None
    with suppress(OSError):
        if os.path.islink(path):
            content = os.readlink(path)
        elif kind_of(os.path.basename(path)) is not Kind.INDEX and os.path.isfile(path):
            content = disk.read(path, min(room, disk.MAX_CONTROL_BYTES))
    return File(status.st_mode, _version(path, status), content)


def _version(path: str, status: os.stat_result) -> object:
    """A guest that has the file mapped already is left to its own baseline."""
    version = disk.version(status)
    if not disk.is_in_memory(path, status):
        return version
    with suppress(OSError):
        if status.st_size <= disk.MAX_INDEX_BYTES and not disk.has_holes(status):
            return version, digest(path, status.st_size)
    return object()


def control_files(folder: str, survey: Survey) -> list[str]:
    """The names of all but data, other programs' files, and the git folders inside."""
    found = [name for name in _ALTERNATES if os.path.lexists(f"{folder}/{name}")]
    pending = [""]
    while pending:
        here = f"{folder}/{(prefix := pending.pop())}"
        with (
            suppress(OSError),
            unlocked(here, os.R_OK | os.X_OK),
            opened(here, os.O_RDONLY | os.O_DIRECTORY) as fd,
            os.scandir(fd) as entries,
        ):
            for entry in entries:
                name = prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    searched = name.casefold() in _SEARCHED or is_nested(name)
                    if searched and here + entry.name not in survey.found.folders:
                        pending.append(f"{name}/")
                elif ".refused-" in entry.name or ".earlier-" in entry.name:
                    continue
                elif kind_of(name) not in (Kind.DATA, Kind.UNKNOWN) or (
                    is_nested(name) and not is_temporary(name)
                ):
                    found.append(name)
    return found
