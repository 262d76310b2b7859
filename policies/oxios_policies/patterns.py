"""Hide and protect patterns.

A pattern is matched a component at a time, and covers everything beneath what it matches. `**`
stands for any number of components. As in .gitignore, a pattern with no slash before its end floats:
it matches at any depth.
"""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

States = frozenset[int]


def components(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def is_wild(part: str) -> bool:
    return any(mark in part for mark in "*?[")


@dataclass(frozen=True)
class Pattern:
    """`parts` are globs, matched beneath the literal folder `base`. With no base they float."""

    base: str | None
    parts: tuple[str, ...] = ()
    # Written with a closing slash: a protected folder that is missing gets made, empty.
    folder: bool = False

    @classmethod
    def parse(cls, text: str, workspace: str) -> Pattern:
        """Binds a pattern to the workspace. Raises ValueError if it cannot be one."""
        if not text or "\0" in text:
            raise ValueError(f"{text!r} is not a pattern")
        if text.startswith("!"):
            raise ValueError(f"{text!r}: patterns cannot be negated")
        folder = text.endswith("/")
        if "/" not in text.rstrip("/") and text.rstrip("/") not in ("", ".", ".."):
            return cls(None, ("**", text.rstrip("/")))
        base = "/" if text.startswith("/") else workspace
        if not base:
            raise ValueError(f"{text!r} is relative, and there is no workspace")
        parts = [part for part in components(text) if part != "."]
        while parts and not is_wild(parts[0]):
            base = posixpath.normpath(posixpath.join(base, parts.pop(0)))
        if ".." in parts:
            raise ValueError(f"{text!r}: .. cannot follow a wildcard")
        return cls(base, tuple(parts), folder)

    @cached_property
    def start(self) -> States:
        return self._skip_stars({0})

    def step(self, states: States, name: str) -> States:
        """The positions in `parts` that are reachable after one more component."""
        after = set()
        for at in states:
            if at == len(self.parts) or self.parts[at] == "**":
                after.add(at)
            # Compared as text too, so that a name such as `[id]` can be written as it is.
            elif name == self.parts[at] or fnmatchcase(name, self.parts[at]):
                after.add(at + 1)
        return self._skip_stars(after)

    def accepts(self, states: States) -> bool:
        return len(self.parts) in states

    def walk(self, path: str, root: str = "/") -> States:
        """The states on reaching `path`. A floating pattern starts at `root`, a granted folder."""
        base = self.base or root
        if not (path == base or path.startswith(base.rstrip("/") + "/")):
            return frozenset()
        # A granted file or folder is not exempt from a floating pattern that matches its own name.
        start = posixpath.dirname(base) if self.base is None else base
        states = self.start
        for name in components(path[len(start) :]):
            states = self.step(states, name)
        return states

    def covers(self, path: str, root: str = "/") -> bool:
        """Whether the normalized, absolute `path` is a match or lies beneath one."""
        return self.accepts(self.walk(path, root))

    def _skip_stars(self, states: set[int]) -> States:
        for at, part in enumerate(self.parts):
            if part == "**" and at in states:
                states.add(at + 1)
        return frozenset(states)

    def __str__(self) -> str:
        if self.base is None:
            return self.parts[-1]
        return posixpath.join(self.base, *self.parts) + ("/" if self.folder else "")
