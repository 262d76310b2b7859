"""The repositories that a view lets a guest write, as they are now."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from oxios_policies.patterns import Pattern, components, within, within_any
from oxios_sandbox.aside import unlocked
from oxios_sandbox.git import disk, index, pointers, running
from oxios_sandbox.git.programs import is_in, programs_of
from oxios_sandbox.git.review import Reviewer
from oxios_sandbox.git.tree import Found, tree_of
from oxios_sandbox.spec import View


@dataclass(frozen=True)
class Survey:
    view: View
    reviewer: Reviewer
    # Where settings are looked for: the writable folders, and the workspace that is around them.
    scope: tuple[str, ...]
    found: Found
    # The working tree of each git folder that has one.
    trees: dict[str, str]
    # For each `.git` file: the git folder that it leads to, and the working tree of that.
    pointers: dict[str, tuple[str, str]]
    # The git folders that the user's next `git status` in the workspace reads, and the `.git`
    # files by which it gets to them.
    entered: tuple[str, ...]
    entered_by: tuple[str, ...]
    # As in Programs, but only what the guest could write.
    run: dict[str, str]
    generated: tuple[str, ...]
    mentioned: dict[str, str]
    # As `run`, with what only other guests could write.
    named: dict[str, str]
    # What is not in `run`, but may be again when a running guest ends.
    held: tuple[str, ...]

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return tuple(map(Pattern, (*self.run, *self.held, *self.entered_by)))

    def folders_of(self, tree: str) -> set[str]:
        """The git folders whose programs are run there."""
        own = {folder for folder, each in self.trees.items() if (each or folder) == tree}
        return own | {to[0] for at, to in self.pointers.items() if posixpath.dirname(at) == tree}


def _protected(view: View, name: str) -> list[str]:
    """The git folders whose `name` a pattern protects."""
    named = (p.base for p in view.protect if not p.parts and p.base.endswith(f"/{name}"))
    folders = map(posixpath.dirname, named)
    return [f for f in folders if any(part.endswith((".git", ".bare")) for part in components(f))]


@lru_cache(256)
def _asked(view: View) -> tuple[list[str], Reviewer]:
    # Only guests run git in a volume.
    write = [root for root in view.write if view.shown(root) == root]
    roots = tuple(root for root in write if not within_any(root, set(write) - {root}))
    reviewer = Reviewer(roots, hooks_are_free=not _protected(view, "hooks"))
    return _protected(view, "config"), reviewer


def survey(view: View) -> Survey | None:
    """None unless the view protects a repository's `config`, which is what asks for the guard."""
    named, reviewer = _asked(view)
    if not (named and (roots := reviewer.roots)):
        return None
    scope = _scope(view.workspace, roots)
    # Before and after, since a guest may start or end meanwhile.
    earlier = running.programs(scope)
    found, *more = (tree_of(root).search() for root in roots)
    if more:
        found = Found(*(frozenset().union(*sets) for sets in zip(found, *more, strict=True)))
    trees = {folder: pointers.working_tree(folder) for folder in found.folders}
    leads = {entry: _lead(entry) for entry in found.pointers}
    repositories = [
        *((folder, tree or folder) for folder, tree in trees.items()),
        *((lead[0], posixpath.dirname(entry)) for entry, lead in leads.items() if lead[0]),
        *(repository for root in roots for repository in _above(root)),
        *(_in_workspace(view.workspace) if scope != roots else ()),
    ]
    programs = programs_of(frozenset(repositories), roots)
    entered, entered_by = _entered(named, found, leads) if trees else ((), ())
    settings = programs.run, tuple(programs.generated), programs.mentioned, programs.named
    dropped = sorted((earlier | running.programs(scope)).difference(programs.named))
    held = tuple(path for path in dropped if is_in(path, roots))
    return Survey(view, reviewer, scope, found, trees, leads, entered, entered_by, *settings, held)


def _scope(workspace: str, roots: tuple[str, ...]) -> tuple[str, ...]:
    has_root = workspace and any(within(root, workspace) for root in roots)
    return (*roots, workspace) if has_root and not within_any(workspace, roots) else roots


def _lead(entry: str) -> tuple[str, str]:
    with unlocked(posixpath.dirname(entry), os.X_OK):
        folder = pointers.git_folder(entry)
        return folder, folder and pointers.working_tree(folder)


def _above(root: str) -> Iterator[tuple[str, str]]:
    """A repository that holds the root may keep its hooks in it."""
    while root := root.rpartition("/")[0]:
        if os.access(entry := f"{root}/.git", os.F_OK) and (folder := pointers.git_folder(entry)):
            yield folder, root


def _in_workspace(workspace: str) -> Iterator[tuple[str, str]]:
    """So may a repository beside it."""
    found = tree_of(workspace).search()
    yield from ((folder, pointers.working_tree(folder) or folder) for folder in found.folders)
    for entry in found.pointers:
        if folder := pointers.git_folder(entry):
            yield folder, posixpath.dirname(entry)


def _entered(
    named: list[str], found: Found, leads: dict[str, tuple[str, str]]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Starts from the protected repositories, and goes down through their submodules."""
    entries = {folder: folder for folder in found.folders if folder.endswith("/.git")}
    entries |= {entry: lead[0] for entry, lead in leads.items()}
    reached = [entry for entry in dict.fromkeys(named) if entries.pop(entry, None) is not None]
    for entry in reached:
        folder = leads[entry][0] if entry in leads else entry
        for path in _submodules(folder, disk.signature_at(f"{folder}/index")) if entries else ():
            if entries.pop(inner := f"{posixpath.dirname(entry)}/{path}/.git", None) is not None:
                reached.append(inner)
    folders = {*named, *(leads[entry][0] if entry in leads else entry for entry in reached)}
    real = (f for f in sorted(folders & found.folders) if os.path.isfile(f"{f}/HEAD"))
    return tuple(real), tuple(e for e in reached if e in leads and e not in named)


@lru_cache(256)
def _submodules(folder: str, _: disk.Signature | None) -> tuple[str, ...]:
    paths: set[bytes] = set()
    with suppress(OSError, ValueError):
        for name in os.listdir(folder):
            if name == "index" or name.startswith("sharedindex."):
                content = disk.read(f"{folder}/{name}", disk.MAX_INDEX_BYTES)
                paths |= index.parse(content, pointers.hash_bytes(folder)).submodules()
    return tuple(map(os.fsdecode, sorted(paths)))
