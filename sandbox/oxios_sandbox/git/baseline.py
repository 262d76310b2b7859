"""What the repositories that a guest can write directly held before it ran."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from oxios_policies.patterns import within_any
from oxios_sandbox.aside import unlocked
from oxios_sandbox.descriptors import opened
from oxios_sandbox.digests import digest
from oxios_sandbox.git import disk, running
from oxios_sandbox.git.entries import Kind, is_nested, is_temporary, kind_of
from oxios_sandbox.git.running import Roots
from oxios_sandbox.git.survey import Survey

_SEARCHED = ("hooks", "rebase-merge", "rebase-apply", "sequencer", "remotes", "branches")
_ALTERNATES = ("objects/info/alternates", "objects/info/http-alternates")
# Past this, a file that changes is reviewed as if it were new.
_MAX_BYTES = 16 << 20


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
        self._elders = _elders(survey.reviewer.roots)
        elders = [elder for elder, _ in self._elders]
        # When the oldest guest that may still be running there started.
        self.since_ns: int = running.since_ns(elders)
        self._room = _MAX_BYTES
        self._safe = frozenset(filter(self.is_safe, survey.found.folders))
        self._always_masked: set[str] = set(masked)
        for other in running.now():
            doubted, roots = self._always_masked - other._always_masked, other.survey.reviewer.roots
            self._always_masked -= {path for path in doubted if within_any(path, roots)}
        self._folders = {inode(folder): folder for folder in survey.found.folders - self._safe}
        paths = [*survey.found.pointers, *survey.found.links]
        for folder in self._folders.values():
            paths += (f"{folder}/{name}" for name in control_files(folder, survey))
        self._files = {path: file for path in paths if (file := self._read(path))}
        self.missing = {path for path in survey.run if not os.path.exists(path)}
        self.mentioned = {path: disk.signature_at(path) for path in survey.mentioned}
        # Its guests can take out a setting for a while, and put it back if a trusted one had it.
        trusted = {*elders, *map(self.trusted, self._folders.values())}
        self.programs = {path for each in trusted if each._folders for path in each.survey.named}
        running.baselines[self] = None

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

    def is_untouched(self, path: str) -> bool:
        with suppress(OSError):
            status = os.lstat(path)
            # In memory a guest can hide what an older one planted, until that one has been checked.
            known = self.trusted(path) if self._elders and disk.is_in_memory(path, status) else self
            if file := known.file(path):
                return file.version == _version(path, status)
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
    for other in running.now():
        for elder, theirs in (*other._elders, (other, other.survey.reviewer.roots)):
            if shared := running.shared(theirs, roots):
                found.setdefault((shared, elder._safe), (elder, shared))
    return list(found.values())


def inode(folder: str) -> int:
    return (disk.signature_at(folder) or (0, 0))[1]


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
