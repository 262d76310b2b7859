"""Plans the private copy of each git folder that the user's next `git status` reads.

A mask cannot guard these. Git replaces its files by renaming, which needs a writable folder, and in
a writable folder a guest can make any file. So the guest gets a folder in its scratch space, with
the real stores of objects and refs mounted in it, and `Mirror` carries back what is harmless.
"""

from __future__ import annotations

import os
import posixpath
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from oxios_policies.patterns import within, within_any
from oxios_sandbox.descriptors import opened
from oxios_sandbox.git import disk
from oxios_sandbox.git.entries import STORES, Kind, is_nested, kind_of
from oxios_sandbox.git.survey import Survey
from oxios_sandbox.git.tree import nearest
from oxios_sandbox.masks import Masks, outermost
from oxios_sandbox.readset import ReadSet

_MIB = 1 << 20


class Copy(NamedTuple):
    folder: str
    # What is mounted in it from the real folder, outer ones first, and whether it may be written.
    shared: tuple[tuple[str, bool], ...]
    # The scratch space that it needs.
    room: int

    def holds(self, path: str) -> bool:
        """Whether the guest has only a copy of `path`."""
        writable = (f"{self.folder}/{name}" for name, writable in self.shared if writable)
        return within(path, self.folder) and not within_any(path, writable)


def plan(masks: Masks, reads: ReadSet) -> list[Copy]:
    if not (survey := masks.repositories):
        return []
    masked = [*masks.hidden, *(p for p in masks.protected if not _is_reviewed(p, survey))]
    tops = [f for f in outermost(survey.entered) if not within_any(f, masked)]
    return [_copy(top, survey, masked, reads) for top in tops]


def masks_left(masks: Masks, copies: list[Copy]) -> Masks:
    """The masks that are still needed beside these copies."""
    if not (survey := masks.repositories):
        return masks
    folders = [copy.folder for copy in copies]
    replaced = {p for p in masks.protected if within_any(p, folders) and _is_reviewed(p, survey)}
    return replace(masks, protected=tuple(p for p in masks.protected if p not in replaced))


def operations(copies: list[Copy]) -> list[tuple[Any, ...]]:
    return [("give git a copy of", copy.folder, copy.shared) for copy in copies]


def _is_reviewed(path: str, survey: Survey) -> bool:
    """Whether a private copy takes the place of a mask on this path."""
    folder, name = posixpath.split(path)
    return folder in survey.found.folders and kind_of(name) in (Kind.CONFIG, Kind.POINTER)


def _copy(top: str, survey: Survey, masked: list[str], reads: ReadSet) -> Copy:
    folders = {top}
    for folder in sorted(survey.found.folders):
        if (outer := nearest(folder, folders)) and is_nested(folder[len(outer) + 1 :]):
            folders.add(folder)
    shared, room = {path: False for path in masked if within(path, top)}, 0
    for folder in sorted(f for f in folders if not within_any(f, masked)):
        names, size = reads.read(_contents, folder)
        room += size
        # A worktree's own stores are small, and `git worktree remove` must be able to delete them.
        for name in names if "objects" in names else ():
            if name in STORES or name == "hooks":
                shared[f"{folder}/{name}"] = name in STORES or survey.reviewer.hooks_are_free
            elif kind_of(name) is Kind.UNKNOWN and not is_nested(name):
                shared[f"{folder}/{name}"] = False
    # A mask inside a store is mounted along with it.
    shared = {path: shared[path] for path in outermost(list(shared))}
    for path in [path for path in shared if shared[path] and path.endswith("/objects")]:
        # `alternates` is there.
        if reads.error(f"{path}/info"):
            reads.invalidate()
            with suppress(OSError), opened(path, os.O_PATH | os.O_DIRECTORY) as objects:
                os.mkdir("info", dir_fd=objects)
        if os.path.isdir(f"{path}/info") and not disk.has_link(f"{path}/info"):
            shared[f"{path}/info"] = False
    return Copy(top, tuple((path[len(top) + 1 :], shared[path]) for path in shared), room)


def _contents(folder: str) -> tuple[list[str], int]:
    """Its folders, and room for its largest files. That is rounded, so that plans stay equal."""
    try:
        with os.scandir(folder) as entries:
            names = sorted(e.name for e in entries if e.is_dir(follow_symlinks=False))
    except OSError:
        return [], _MIB
    found = filter(None, (disk.signature_at(f"{folder}/{n}") for n in ("index", "packed-refs")))
    return names, 4 * _MIB << (sum(status[2] for status in found) // _MIB).bit_length()
