"""Hide and protect patterns.

A pattern is matched a component at a time, and covers everything beneath what it matches. `**`
stands for any number of components. As in .gitignore, a pattern with no slash before its end
floats: it matches at any depth. A hide pattern with a wildcard, or one that floats, may have
exceptions, which are its own and take nothing from any other pattern.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

States = frozenset[int]
_SET = re.compile(r"\[([!^]?)(\]?(?>(?:\[:\w{1,32}:\]|[^\]]){0,256}))\]")
# In ASCII, and without the slash.
_CLASSES = {
    "alpha": "a-zA-Z",
    "lower": "a-z",
    "upper": "A-Z",
    "digit": "0-9",
    "alnum": "a-zA-Z0-9",
    "xdigit": "0-9a-fA-F",
    "space": " \t-\r",
    "blank": " \t",
    "punct": ":-@!-.[-`{-~",
}


def within(path: str, root: str) -> bool:
    """Whether one normalized path is the other or lies beneath it."""
    return path == root or path.startswith(root.rstrip("/") + "/")


def within_any(path: str, roots: Iterable[str]) -> bool:
    # A plain loop with a cheap first test, since each call of a command comes here dozens of times.
    for root in roots:  # noqa: SIM110
        if path.startswith(root) and within(path, root):
            return True
    return False


def components(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def plain_sets(glob: str) -> str:
    """Spells a shell's `[^x]` and `[[:alpha:]]` as fnmatch reads them. Raises ValueError."""

    def members(named: re.Match[str]) -> str:
        if named[1] not in _CLASSES:
            raise ValueError(f"{glob!r}: {named[0]} is not one of {', '.join(_CLASSES)}")
        return _CLASSES[named[1]]

    def respell(found: re.Match[str]) -> str:
        return "[" + "!" * len(found[1]) + re.sub(r"\[:(\w+):\]", members, found[2]) + "]"

    return _SET.sub(respell, glob)


def matches(name: str, glob: str) -> bool:
    """An accent can be stored in its letter or after it, and the two look alike."""
    if _compiled(glob).match(name):
        return True
    composed = not name.isascii() and _compiled(normalize("NFC", glob))
    return bool(composed and composed.match(normalize("NFC", name)))


def any_of(globs: Iterable[str]) -> str:
    """One part that matches what any of these does. No glob holds a slash, so that joins them."""
    return "/".join(globs)


@lru_cache(4096)
def _compiled(part: str) -> re.Pattern[str]:
    # As text too, so that a name such as `[id]` can be written as it is.
    globs = part.split("/")
    return re.compile("|".join(f"{re.escape(glob)}\\Z|{translate(glob)}" for glob in globs))


class Pattern(NamedTuple):
    """`parts` are globs, matched beneath the literal path `base`."""

    base: str
    parts: tuple[str, ...] = ()
    # Written with a closing slash: a protected folder that is missing gets made, empty.
    folder: bool = False
    # Globs for names that the last part does not match. With a closing slash: that no other does.
    exceptions: tuple[str, ...] = ()

    def spared_at(self, at: int) -> list[str]:
        """The globs for the names that one of `parts` does not match."""
        last = at == len(self.parts) - 1
        return [glob.rstrip("/") for glob in self.exceptions if glob.endswith("/") != last]

    def step(self, states: States, name: str) -> States:
        """The positions in `parts` that are reachable after one more component."""
        after = set()
        for at in states:
            if at == len(self.parts):
                after.add(at)
            elif self.parts[at] == "**":
                if not self._spares(at, name):
                    after.add(at)
            elif matches(name, self.parts[at]):
                after.update(() if self._spares(at, name) else [at + 1])
        return self._skip_stars(after)

    def _spares(self, at: int, name: str) -> bool:
        return bool(self.exceptions) and matches(name, any_of(self.spared_at(at)))

    def last_names(self) -> Callable[[str], bool]:
        """A quick test that every name passes which could complete a match."""
        last = next((part for part in reversed(self.parts) if part != "**"), "*")
        return lambda name: matches(name, last)

    def accepts(self, states: States) -> bool:
        return len(self.parts) in states

    def walk(self, path: str) -> States:
        """The states on reaching `path`; empty if nothing at or beneath it can match."""
        if not within(path, self.base):
            return frozenset()
        states = self._skip_stars({0})
        for name in components(path[len(self.base) :]):
            states = self.step(states, name)
        return states

    def covers(self, path: str) -> bool:
        """Whether the normalized, absolute `path` is a match or lies beneath one."""
        if not path.startswith(self.base):
            return False
        if not self.parts:
            return within(path, self.base)
        return self.accepts(self.walk(path))

    def _skip_stars(self, states: set[int]) -> States:
        for at, part in enumerate(self.parts):
            if part == "**" and at in states:
                states.add(at + 1)
        return frozenset(states)

    def __str__(self) -> str:
        return posixpath.join(self.base, *self.parts) + ("/" if self.folder else "")


def bind(
    text: str, workspace: str, roots: Iterable[str], exceptions: tuple[str, ...] = ()
) -> list[Pattern]:
    """Reads a pattern as written. A floating one applies beneath each of `roots`.

    Binding fixes the meaning for good: a later link that moves the workspace, or narrows to a
    folder inside a match, uncovers nothing. Raises ValueError if the text is not a pattern.
    """
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a pattern")
    if text.startswith("!"):
        raise ValueError(f"{text!r}: a pattern cannot be negated")
    name = text.rstrip("/")
    if "/" not in name and name not in ("", ".", ".."):
        return [Pattern(root, ("**", plain_sets(name)), False, exceptions) for root in roots]
    base = "/" if text.startswith("/") else workspace
    if not base:
        raise ValueError(f"{text!r} is relative, and there is no workspace")
    parts = [part for part in components(text) if part != "."]
    # The workspace's own name is never a glob, whatever it contains.
    inside = components(workspace)
    if base == "/" and inside and parts[: len(inside)] == inside:
        base, parts = workspace, parts[len(inside) :]
    while parts and not any(mark in parts[0] for mark in "*?["):
        base = posixpath.normpath(posixpath.join(base, parts.pop(0)))
    if ".." in parts:
        raise ValueError(f"{text!r}: .. cannot follow a wildcard")
    pattern = Pattern(base, tuple(map(plain_sets, parts)), text.endswith("/"))
    spelled = [pattern, *_by_any_spelling(pattern, workspace)]
    return [each._replace(exceptions=exceptions) for each in spelled] if parts else spelled


def _by_any_spelling(pattern: Pattern, workspace: str) -> list[Pattern]:
    """A literal path is looked up as it is spelled. Only what is matched is normalized."""
    start = workspace if workspace and within(pattern.base, workspace) else "/"
    names = components(pattern.base[len(start) :])
    for at, name in enumerate(names):
        if normalize("NFC", name) != normalize("NFD", name):
            return [Pattern(posixpath.join(start, *names[:at]), (*names[at:], *pattern.parts))]
    return []
