"""Whether some masks cover all that one pattern does.

It follows every way through the pattern, reading a glob as "some name that it matches", and lets a
mask advance only where the mask matches all such names. So it can fail to see that a pattern is
covered, and never the reverse.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from oxios_policies.patterns import Pattern, States, components, matches

_MAX_STATES = 10_000


@dataclass(frozen=True)
class Name:
    text: str
    is_glob: bool = False
    # Globs for names that it does not stand for.
    but: tuple[str, ...] = field(default=(), compare=False)

    def includes(self, other: Name) -> bool:
        """True only if this matches every name that `other` does."""
        return self._spans(other) and all(map(other._avoids, self.but))

    def _avoids(self, glob: str) -> bool:
        """True only if no name matches both."""
        if not self.is_glob:
            return not matches(self.text, glob)
        if any(_name(own)._spans(_name(glob)) for own in self.but):
            return True
        if not (glob + self.text).isascii():
            return False
        if not _name(glob).is_glob:
            return glob != self.text and not fnmatchcase(glob, self.text)
        ours, theirs = (re.split(r"[*?\[\]]", text) for text in (self.text, glob))
        starts = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
        return not (starts and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1])))

    def _spans(self, other: Name) -> bool:
        if self == other or not self.is_glob:
            return self == other
        if not other.is_glob:
            return self.text == other.text or fnmatchcase(other.text, self.text)
        # Where this glob has nothing but stars, only they can take up the other's wildcards.
        simple = not re.search(r"[?\[]", self.text) and "[" not in other.text
        return self.text in ("*", "**") or (simple and fnmatchcase(other.text, self.text))

    def example(self, filler: str) -> str:
        if not self.is_glob:
            return self.text

        def member(found: re.Match[str]) -> str:
            choices = filler + found[0][1:-1]
            return next((c for c in choices if fnmatchcase(c, found[0])), found[0])

        text = re.sub(r"\[!?\]?[^\]]*\]", member, self.text)
        return re.sub(r"\*+", filler, text).replace("?", filler[0])


_ANY_DEPTH = Name("**", is_glob=True)


def _name(glob: str, but: Sequence[str] = ()) -> Name:
    return Name(glob, bool(re.search(r"[*?\[]", glob)), tuple(but))


class _Route:
    """A pattern as one list of names from the root."""

    def __init__(self, pattern: Pattern) -> None:
        self.names = [Name(name) for name in components(pattern.base)]
        self.names += (_name(part, pattern.spared_at(at)) for at, part in enumerate(pattern.parts))
        self.end = len(self.names)

    def spread(self, states: set[int]) -> States:
        for at, name in enumerate(self.names):
            if at in states and name == _ANY_DEPTH:
                states.add(at + 1)
        return frozenset(states)

    def step(self, states: States, name: Name) -> States:
        taken = (at for at in states if at == self.end or self.names[at].includes(name))
        return self.spread({at + (at < self.end and self.names[at] != _ANY_DEPTH) for at in taken})

    def at(self, path: str) -> States:
        states = self.spread({0})
        for name in components(path):
            states = self.step(states, Name(name))
        return states


def escapes(pattern: Pattern, root: str, masks: Sequence[Pattern]) -> Iterator[tuple[Name, ...]]:
    """The shapes of paths beneath `root` that match the pattern and may match none of the masks.

    If there are none, the masks cover the pattern there.
    """
    if pattern in masks:
        return
    route, others = _Route(pattern), [_Route(mask) for mask in masks]
    start = tuple(other.at(root) for other in others)
    pending: deque[tuple[int, tuple[States, ...], tuple[Name, ...]]]
    pending, seen = deque((at, start, ()) for at in sorted(route.at(root))), set()
    while pending:
        at, states, shape = pending.popleft()
        pairs = list(zip(others, states, strict=True))
        if (at, states) in seen or any(other.end in reached for other, reached in pairs):
            continue
        seen.add((at, states))
        if at == route.end or len(seen) > _MAX_STATES:
            yield shape
            continue
        name = route.names[at]
        after = tuple(other.step(reached, name) for other, reached in pairs)
        if name == _ANY_DEPTH:
            pending += [(at + 1, states, shape), (at, after, (*shape, name))]
        else:
            pending.append((at + 1, after, (*shape, name)))
