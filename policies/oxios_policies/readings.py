"""What else the writer of a hide or protect pattern may have meant.

People bring habits from the shell and from .gitignore. A mask that covers too much is noticed at
once, and one that covers nothing is not, so a pattern applies in each of its readings.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from oxios_policies.patterns import components, within, within_any

MAX_READINGS = 64
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_SEPARATOR = re.compile(r"[,;\n](?![^\[]*\])")


def readings(text: str, workspace: str, granted: Sequence[str]) -> list[str]:
    """The text itself comes first. Raises ValueError if there are too many."""
    # The workspace's own name is never a pattern, whatever it contains.
    start = f"{workspace}/" if workspace and text.startswith(f"{workspace}/") else ""
    found = {text: None}
    for choice in choices(text.removeprefix(start)):
        found |= dict.fromkeys(start + piece for piece in _pieces(choice))
    for each in [each for each in found if _leads_nowhere(each, workspace, granted)]:
        found[f".{each}"] = None
    if len(found) > MAX_READINGS:
        raise ValueError(f"{text!r} stands for more than {MAX_READINGS} patterns")
    return list(found)


def choices(text: str) -> list[str]:
    """Expands braces, as a shell does."""
    done: list[str] = []
    pending = [text]
    while pending and len(done) + len(pending) <= MAX_READINGS:
        if braces := _BRACES.search(text := pending.pop()):
            before, after = text[: braces.start()], text[braces.end() :]
            pending += (before + word.strip() + after for word in braces[1].split(","))
        else:
            done.append(text)
    return done + pending


def _pieces(text: str) -> Iterator[str]:
    """Of a list, less the spaces and quotes around each, and with Windows's slashes turned."""
    pieces = _SEPARATOR.split(text)
    if text.startswith("/") and not all(piece.strip().startswith("/") for piece in pieces):
        # A folder's name with a comma in it.
        pieces = [text]
    for piece in pieces:
        words = piece.split()
        for word in words if all(re.search(r"\*|^\.", word) for word in words) else [piece]:
            word = word.strip().strip("\"'`‘’“”\ufeff").replace("\\", "/")
            if word.strip("./") and not word.startswith("!") and ".." not in components(word):
                yield word


def _leads_nowhere(text: str, workspace: str, granted: Sequence[str]) -> bool:
    """Whether it is absolute and names nothing granted, as `/secrets` in a .gitignore is."""
    names = components(text)
    if not (text.startswith("/") and workspace and names) or ".." in names:
        return False
    if len(names) > 1 and names[0] == components(f"{workspace}/-")[0]:
        return False
    return not within_any(text, granted) and not any(within(root, text) for root in granted)
