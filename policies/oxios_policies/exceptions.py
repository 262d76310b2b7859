"""Exceptions in a list of hide patterns: `!NAME` and `!FOLDER/`.

As in .gitignore, one applies to the patterns before it. It becomes part of each of those, and so
cannot uncover what another link, or a later pattern, hides.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from oxios_policies.patterns import Pattern, plain_sets
from oxios_policies.readings import choices

MAX_EXCEPTIONS = 64


def with_exceptions(texts: Sequence[str]) -> list[tuple[str, tuple[str, ...]]]:
    """Each pattern of one link's list, with the exceptions that follow it. Raises ValueError."""
    if stray := strays(texts):
        raise ValueError(
            f"{stray[0]!r}: a pattern cannot be negated, and an exception must follow a pattern in"
            " the same list that has a wildcard or matches at any depth"
        )
    found: dict[str, tuple[str, ...]] = {}
    later: tuple[str, ...] = ()
    for text in reversed(texts):
        if not text.startswith("!"):
            found.setdefault(text, later)
        elif len(later := tuple(sorted({*later, *globs_of(text)}))) > MAX_EXCEPTIONS:
            raise ValueError(f"a list of patterns can have at most {MAX_EXCEPTIONS} exceptions")
    return [(text, found[text]) for text in dict.fromkeys(texts) if text in found]


def globs_of(exception: str) -> list[str]:
    """Raises ValueError."""
    globs = choices(exception[1:].strip())
    for name in (glob.removesuffix("/") for glob in globs):
        if name in ("", ".", "..") or re.search(r"[/\0]", name) or len(name) > 255:
            raise ValueError(
                f"{exception!r}: a pattern cannot be negated, and an exception is one name, as in"
                " !.env.example or !node_modules/"
            )
    return list(map(plain_sets, globs))


def strays(texts: Iterable[str]) -> list[str]:
    """The exceptions that follow no pattern which they could apply to."""
    found = []
    for text in texts:
        if text.startswith("!"):
            found.append(text)
        elif "/" not in text.rstrip("/") or re.search(r"[*?\[]", text):
            break
    return found


def as_texts(patterns: Iterable[Pattern]) -> Iterator[str]:
    """One list that hides at least as much, and exactly as much if the patterns came from one."""
    groups: dict[tuple[str, ...], list[Pattern]] = {}
    for pattern in patterns:
        groups.setdefault(pattern.exceptions, []).append(pattern)
    # An exception can be written only where all the patterns before it have it.
    shared: set[str] | None = None
    for exceptions in sorted(groups, key=len, reverse=True):
        yield from (f"!{glob}" for glob in sorted((shared or set()) - set(exceptions)))
        shared = set(exceptions) if shared is None else shared & set(exceptions)
        yield from map(str, groups[exceptions])
    yield from (f"!{glob}" for glob in sorted(shared or ()))
