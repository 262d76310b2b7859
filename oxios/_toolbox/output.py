"""Long text, cut to the room that a model has for it."""

from __future__ import annotations

import re
from typing import Any

from oxios._shared.token import redact

# Colours and cursor movements.
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MARKS_CHARS = 70


def fit(text: str, max_chars: int) -> str:
    """Keeps the start and the end. Tokens go first, since a cut could hide one's prefix."""
    # A complaint may quote half a surrogate pair, which JSON can spell and no message can carry.
    text = redact(text.encode(errors="backslashreplace").decode())
    if len(text) <= max_chars:
        return text
    keep = max(1, (max_chars - 50) // 2)
    return f"{text[:keep]}\n[... {len(text) - 2 * keep} characters cut ...]\n{text[-keep:]}"


def printed(data: bytes) -> str:
    return _ESCAPES.sub("", data.decode(errors="replace"))


def stream(run: Any, name: str, room: int) -> str:
    """A command's stdout or stderr. If it is cut, its size and its end come first."""
    head = getattr(run, name)
    head = head.encode() if isinstance(head, str) else head
    cut = getattr(run, f"{name}_cut")
    total = cut.total_bytes or len(head)
    if (lost := total - len(head) - len(cut.tail)) > 0:
        start, end = (redact(printed(part)).removesuffix("\n") for part in (head, cut.tail))
    else:
        start = end = redact(printed(head + cut.tail[-lost:])).removesuffix("\n")
        if len(start) <= room:
            return start
    room = max(room - _MARKS_CHARS, 3)
    end = end[-(room * 2 // 3) :]
    return f"[cut: {total} bytes in all. The end:]\n{end}\n[The start:]\n{start[: room - len(end)]}"


def shares(sizes: list[int], room: int) -> list[int]:
    """Short parts leave their room to the long ones."""
    given = [0] * len(sizes)
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        given[at] = min(sizes[at], room // (len(sizes) - done))
        room -= given[at]
    return given
