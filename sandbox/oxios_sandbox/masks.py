"""Finds what the hide and protect patterns cover right now.

A folder that cannot be searched is masked whole. Otherwise a guest could take away the permissions
of the folder above a secret, and give them back in its next run.
"""

from __future__ import annotations

import errno
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from oxios_policies.patterns import Pattern, any_of, components, within, within_any
from oxios_sandbox.git.survey import Survey, survey
from oxios_sandbox.linked_masks import is_misleading, locate
from oxios_sandbox.linux import open_exact
from oxios_sandbox.readset import ReadSet
from oxios_sandbox.search import Search
from oxios_sandbox.spec import View


@dataclass(frozen=True)
class Masks:
    hidden: tuple[str, ...]
    protected: tuple[str, ...]
    # Writable folders and links on the way to a mask. Renaming one would free what is masked.
    pinned: tuple[str, ...]
    # Protected paths that a guest could create, since there is nothing there to mount on.
    absent: tuple[str, ...] = field(default=(), compare=False)
    # What the git guard found, if the view asks for it.
    repositories: Survey | None = field(default=None, compare=False)
    # The hidden paths that git may track.
    tracked: frozenset[str] = field(default=frozenset(), compare=False)


def outermost(paths: Sequence[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths), key=components):
        if not (kept and within(path, kept[-1])):
            kept.append(path)
    return kept


def find(view: View, visible: Sequence[str], reads: ReadSet) -> Masks:
    """`visible` is every folder of the host that the guest will see."""
    links: list[str] = []
    if repositories := reads.read(partial(_repositories, view), "") if view.write else None:
        view = replace(view, protect=(*view.protect, *repositories.patterns))

    def matches(
        patterns: Sequence[Pattern], roots: Sequence[str], doubted: Sequence[str] = ()
    ) -> list[str]:
        each = (_matches(one, roots, links, view, reads, doubted) for one in _merged(patterns))
        return [path for paths in each for path in paths]

    hidden = outermost(matches(view.hide, visible, view.ever_granted))
    found = [path for path in matches(view.protect, view.write) if not within_any(path, hidden)]
    links += filter(reads.is_link, found)
    protected = outermost([path for path in found if path not in links])
    pinned = set(links)
    for path in (*hidden, *protected, *links, *(repositories.entered if repositories else ())):
        while (path := posixpath.dirname(path)) != "/":
            pinned.add(path)
    movable = (p for p in pinned if within_any(p, view.write) and p not in view.write)
    movable = (path for path in movable if not within_any(path, hidden))
    literal = (each.base for each in view.protect if not each.parts and each.base not in found)
    absent = (p for p in literal if _is_open_place(p, view, (*hidden, *protected), reads))
    pins = tuple(sorted(movable, reverse=True))
    return Masks(tuple(hidden), tuple(protected), pins, tuple(absent), repositories)


def _merged(patterns: Sequence[Pattern]) -> Iterator[Pattern]:
    """Puts together those that float in the same folder, so that one walk serves them all."""
    names: dict[Pattern, list[str]] = {}
    for each in patterns:
        if len(each.parts) == 2 and each.parts[0] == "**" != each.parts[1]:
            names.setdefault(each._replace(parts=("**",)), []).append(each.parts[1])
        else:
            yield each
    for pattern, globs in names.items():
        yield pattern._replace(parts=("**", any_of(globs)))


def matches_any(pattern: Pattern, visible: Sequence[str]) -> bool:
    return any(_matches(pattern, visible, [], View(), ReadSet()))


def matching(patterns: Sequence[Pattern], roots: Sequence[str]) -> list[str]:
    """What they match by name: no link's target, and no folder that is merely closed."""
    reads = ReadSet()
    found = (
        path
        for pattern in _merged(patterns)
        for path in _matches(pattern, roots, [], View(), reads)
        if pattern.covers(path)
    )
    return outermost(list(found))


def _repositories(view: View, _: str) -> Survey | None:
    return survey(view)


def _is_open_place(path: str, view: View, masked: Sequence[str], reads: ReadSet) -> bool:
    above = posixpath.dirname(path)
    if not within_any(above, view.write) or within_any(above, masked):
        return False
    if (error := reads.error(above)) == errno.ELOOP:
        return reads.read(os.path.isdir, above) and not reads.read(os.path.lexists, path)
    return not error and reads.status(path) in (errno.ENOENT, errno.EACCES)


def _matches(
    pattern: Pattern,
    roots: Sequence[str],
    links: list[str],
    view: View,
    reads: ReadSet,
    doubted: Sequence[str] = (),
) -> Iterator[str]:
    """A link in a `doubted` folder is not followed to what commands need."""
    base, state, passed = locate(pattern.base, reads, view.volume)
    links += passed
    if passed and is_misleading(passed, base, doubted):
        return
    if state == "missing" and pattern.folder and not pattern.parts and pattern in view.protect:
        state = _make_folder(base, view, reads)
    # A file where a folder was expected (.git, in a linked worktree) says where that folder is.
    if state == "missing" or (state == "file" and pattern not in _merged(view.protect)):
        return
    located = Pattern(base, pattern.parts if state == "found" else (), False, pattern.exceptions)
    inside = within_any(base, roots)
    for start in [base] if inside else outermost([r for r in roots if r.startswith(base)]):
        if located.accepts(states := located.walk(start)):
            yield start
        elif states:
            yield from reads.read(Search(located), start)


def _make_folder(path: str, view: View, reads: ReadSet) -> str:
    """Only what exists can be mounted on. An empty folder is something that git does not show."""
    above, name = posixpath.split(path)
    masks = (*view.hide, *view.protect)
    if not within_any(above, view.write) or any(mask.covers(above) for mask in masks):
        return "missing"
    if reads.error(above):
        return "missing"
    # The read set says that it is missing, and would hold again if it were removed.
    reads.invalidate()
    try:
        parent = open_exact(above, os.O_PATH | os.O_DIRECTORY)
    except OSError:
        return "missing"
    # If it cannot be made, mounting on it fails and says so.
    with suppress(OSError):
        os.mkdir(name, dir_fd=parent)
    os.close(parent)
    return "found"
