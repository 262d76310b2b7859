"""Finds the matching lines of one file, a block at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from oxios_sandbox.files.expression import Expression
from oxios_sandbox.files.stop import Stop, check
from oxios_sandbox.files.text import CHUNK, Encoding, guess, marked, sniff

# A longer line is searched in pieces of this size.
MAX_LINE_BYTES = 16 << 20
SHOWN_BYTES = 500
# Most files end within one read, and a buffer this small needs no fresh memory from the system.
_FIRST_READ = 96 << 10


@dataclass
class Match:
    path: str
    line: int
    text: str
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


def search(
    fd: int, expression: Expression, given: Encoding | None, context: int, most: int, stopped: Stop
) -> tuple[list[Match], Encoding | None]:
    """Up to `most` matches, without their path, and how the file was read.

    A file with a NUL is binary and has none.
    """
    head = os.read(fd, _FIRST_READ)
    whole = len(head) < _FIRST_READ
    if whole and not given and head.isascii() and expression.find(head) < 0:
        return [], None
    encoding = marked(head)
    if encoding is None and (given or b"\0" not in head):
        encoding = guess(head) if whole and not given else sniff(fd, given)
    # ripgrep takes UTF-32 for binary, and the answers must not depend on the engine.
    if encoding is None or (encoding.name.startswith("utf-32") and not given):
        return [], None
    blocks = _blocks(fd, head, whole, encoding, stopped)
    return _matches(blocks, expression, context, most, stopped), encoding


def _matches(
    blocks: Iterator[bytes], expression: Expression, context: int, most: int, stopped: Stop
) -> list[Match]:
    matches: list[Match] = []
    number, earlier = 1, b""
    for block in blocks:
        if b"\0" in block:
            return []
        for match in matches[-context:] if context else ():
            match.after += _following(block, 0, context - len(match.after))
        if len(matches) == most and len(matches[-1].after) == context:
            break
        at = counted = 0
        while len(matches) < most and at < len(block):
            check(stopped)
            found = expression.find(block, at)
            start = block.rfind(b"\n", 0, max(found, 0)) + 1
            if found < 0 or start == len(block):
                break
            at = block.find(b"\n", found) + 1 or len(block)
            number += block.count(b"\n", counted, start)
            counted = start
            match = Match("", number, _shown(block, start, at, found))
            match.after = _following(block, at, context)
            match.before = _preceding(block, start, context)
            match.before[:0] = _preceding(earlier, len(earlier), context - len(match.before))
            matches.append(match)
        number += block.count(b"\n", counted)
        earlier = block
    return matches


def _blocks(
    fd: int, head: bytes, whole: bool, encoding: Encoding, stopped: Stop
) -> Iterator[bytes]:
    """The file as UTF-8, in blocks of whole lines."""
    decoder = encoding.decoder()
    chunk, rest = head[len(encoding.bom) :], b""
    while chunk:
        check(stopped)
        rest += chunk if encoding.name == "utf-8" else decoder.decode(chunk).encode()
        chunk = b"" if whole else os.read(fd, CHUNK)
        end = rest.rfind(b"\n") + 1
        if not chunk or (not end and len(rest) >= MAX_LINE_BYTES):
            end = len(rest)
        if end:
            yield rest[:end]
            rest = rest[end:]


def _following(block: bytes, start: int, count: int) -> list[str]:
    lines: list[str] = []
    while len(lines) < count and start < len(block):
        end = block.find(b"\n", start) + 1 or len(block)
        lines.append(_shown(block, start, end, start))
        start = end
    return lines


def _preceding(block: bytes, end: int, count: int) -> list[str]:
    lines: list[str] = []
    while len(lines) < count and end > 0:
        start = block.rfind(b"\n", 0, end - 1) + 1
        lines.insert(0, _shown(block, start, end, start))
        end = start
    return lines


def _shown(block: bytes, start: int, end: int, focus: int) -> str:
    """A line without its end. A long one is cut to the part around `focus`."""
    for ending in (b"\n", b"\r"):
        end -= block.endswith(ending, start, end)
    if end - start <= SHOWN_BYTES:
        return block[start:end].decode(errors="replace")
    left = max(start, focus - SHOWN_BYTES // 5)
    right = min(end, left + SHOWN_BYTES)
    return "…" * (left > start) + block[left:right].decode(errors="ignore") + "…" * (right < end)
