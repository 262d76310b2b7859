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
from oxios_sandbox import layout
from oxios_sandbox.errors import Changed
from oxios_sandbox.git.survey import Survey, survey
from oxios_sandbox.links import MAX_LINKS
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

    def matches(patterns: Sequence[Pattern], roots: Sequence[str]) -> list[str]:
        return [p for each in _merged(patterns) for p in _matches(each, roots, links, view, reads)]

    hidden = outermost(matches(view.hide, visible))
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
    pattern: Pattern, roots: Sequence[str], links: list[str], view: View, reads: ReadSet
) -> Iterator[str]:
    base, state, passed = _locate(pattern.base, reads)
    links += passed
    if passed and _is_for_hiding(pattern, view) and _is_misleading(passed, base, view):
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


def _is_for_hiding(pattern: Pattern, view: View) -> bool:
    return pattern in view.hide or pattern in _merged(view.hide)


def _is_misleading(links: list[str], target: str, view: View) -> bool:
    """Whether a guest may have linked a hidden name to what commands need, so as to stop them."""
    granted = (*view.read, *view.write)
    if not (planted := [link for link in links if within_any(link, granted)]):
        return False
    if any(within(needed, target) for needed in (*planted, *layout.SYSTEM)):
        return True
    return not within_any(target, granted) and not any(within(root, target) for root in granted)


def _locate(path: str, reads: ReadSet) -> tuple[str, str, list[str]]:
    """Where a path leads, how the walk ended (found, missing, file, closed), and its links."""
    if (error := reads.error(path)) in (0, errno.ENOENT):
        return path, "missing" if error else "found", []
    here, pending = "/", components(path)[::-1]
    links: list[str] = []
    while pending and len(links) <= MAX_LINKS:
        step = posixpath.normpath(posixpath.join(here, pending.pop()))
        status = reads.status(step)
        if status == errno.ENOENT:
            return posixpath.join(step, *pending[::-1]), "missing", links
        if isinstance(status, int):
            return here, "file" if status == errno.ENOTDIR else "closed", links
        if reads.is_link(step):
            links.append(step)
            if not (target := reads.read(_target, step)):
                raise Changed(f"{step} was replaced while the sandbox was being made")
            pending += components(target)[::-1]
            step = "/" if target.startswith("/") else here
        here = step
    return here, "missing" if pending else "found", links


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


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
