"""Exact replacements. Each is looked up in the file as it was, and all happen or none does."""

from __future__ import annotations

import os
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

from oxios_sandbox.errors import BadInput, Changed, Missing
from oxios_sandbox.files import diff
from oxios_sandbox.files.names import shown, unescape
from oxios_sandbox.files.replace import Draft, locked
from oxios_sandbox.files.stop import Stop, check, checking, never
from oxios_sandbox.files.text import SNIFF_BYTES, Span, displayable, named, replaced, sniff
from oxios_sandbox.files.write import locate_file
from oxios_sandbox.paths import Files, explained

MAX_FILE_BYTES = SNIFF_BYTES
MAX_DIFF_CHARACTERS = 256 << 10
_LINE_END = re.compile(r"\r?\n")
# For fewer pieces of text than this, a search for each is quicker than one pass for all.
_FEW = 32
# An automaton takes some 60 bytes for each character, so many pieces are sought in batches.
_BATCH_CHARACTERS = 1 << 19
# No other thread runs while the automaton searches, so it is given the text in steps.
_STEP_CHARACTERS = 1 << 15


@dataclass(frozen=True)
class Edited:
    diff: str
    diff_truncated: bool
    atomic: bool
    warning: str = ""


def edit(
    files: Files,
    path: str,
    edits: Sequence[tuple[str, str]],
    *,
    dry_run: bool = False,
    encoding: str = "",
    stopped: Stop = never,
) -> Edited:
    """Applies (old, new) pairs. An LF in text that has no CR stands for either line end."""
    if not edits:
        raise BadInput("there are no edits")
    given, real = named(encoding), locate_file(files, path)
    with explained(real), locked(real, stopped) as original:
        if original is None:
            raise Missing(f"{real} does not exist")
        data = original.file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"{real} is over {MAX_FILE_BYTES >> 20} MiB, too large to edit")
        found = sniff(original.file.fileno(), given)
        if found is None:
            raise BadInput(f"{real} is a binary file")
        before = found.decode(data, real)
        try:
            spans = _spans(_Text(before), edits, real, stopped)
        except Changed as error:
            error.remedy += f"; {found.warning}" if found.guessed else ""
            raise
        after, data = replaced(before, spans), found.replace(data, before, spans, real)
        mark = "\ufeff" if found.bom else ""
        old, new = (displayable(mark + text).encode() for text in (before, after))
        name = os.fsencode(unescape(shown(files, real)))
        patch = diff.unified(name, old, new, stopped=stopped).decode()
        atomic = True
        check(stopped)
        if not dry_run and after != before:
            files.need_room(real, len(data))
            with Draft(files, real) as draft:
                draft.file.write(data)
                atomic = draft.replace(original)
    cut = len(patch) > MAX_DIFF_CHARACTERS
    return Edited(patch[:MAX_DIFF_CHARACTERS], cut, atomic, found.warning)


class _Text:
    """A file's text, and the same with every line end as LF."""

    def __init__(self, raw: str) -> None:
        self.raw = raw
        self.plain = raw.replace("\r\n", "\n")

    @cached_property
    def _shortened(self) -> array[int]:
        ends = re.finditer("\r\n", self.raw)
        return array("q", (end.start() - count for count, end in enumerate(ends)))

    def raw_offset(self, plain_offset: int) -> int:
        return plain_offset + bisect_left(self._shortened, plain_offset)

    @cached_property
    def _ends(self) -> array[int]:
        return array("q", (end.start() for end in re.finditer("\n", self.raw)))

    def line_end_near(self, raw_offset: int) -> str:
        if len(self.plain) == len(self.raw):
            return "\n"
        at = self._ends[min(bisect_left(self._ends, raw_offset), len(self._ends) - 1)]
        return "\r\n" if at > 0 and self.raw[at - 1] == "\r" else "\n"


def _spans(text: _Text, edits: Sequence[tuple[str, str]], real: str, stopped: Stop) -> list[Span]:
    olds = [old for old, _ in edits]

    def find_once(old: str, number: int) -> int:
        return _find_once(text.raw if "\r" in old else text.plain, old, f"edit {number} of {real}")

    places: dict[str, int] = {}
    for old, at in chain(
        _occurrences(text.raw, (old for old in olds if "\r" in old), stopped),
        _occurrences(text.plain, (old for old in olds if "\r" not in old), stopped),
    ):
        # At a second place, this raises the error that names both.
        places[old] = find_once(old, olds.index(old) + 1) if old in places else at
    spans = []
    for number, (old, new) in enumerate(edits, 1):
        check(stopped)
        if old not in places:
            places[old] = find_once(old, number)
        start, end = places[old], places[old] + len(old)
        if "\r" not in old:
            start, end = text.raw_offset(start), text.raw_offset(end)
            if "\n" in new and "\r" not in new:
                new = _with_line_ends(new, text.raw[start:end], text.line_end_near(end))
        spans.append((start, end, number, new))
    spans.sort()
    for one, other in pairwise(spans):
        if other[0] < one[1]:
            raise BadInput(f"edits {one[2]} and {other[2]} of {real} overlap", "make them one")
    return [(start, end, new) for start, end, _, new in spans]


def _occurrences(text: str, pieces: Iterable[str], stopped: Stop) -> Iterator[tuple[str, int]]:
    """Finds many pieces at once, in time that grows with the sum of sizes, not the product.

    Leaves out those that are better sought alone.
    """
    for batch in _batches(dict.fromkeys(filter(None, pieces))):
        check(stopped)
        if len(batch) >= _FEW:
            import ahocorasick

            automaton = ahocorasick.Automaton()
            for piece in checking(batch, stopped):
                automaton.add_word(piece, piece)
            automaton.make_automaton()
            longest = len(batch[-1])
            for at in range(0, len(text), step := max(_STEP_CHARACTERS, longest)):
                check(stopped)
                for end, piece in automaton.iter(text[at : at + step + longest]):
                    if (start := end + 1 - len(piece)) < step:
                        yield piece, at + start


def _batches(pieces: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    room = _BATCH_CHARACTERS
    for piece in sorted(pieces, key=len):
        if (room := room - len(piece)) < 0:
            yield batch
            batch, room = [], _BATCH_CHARACTERS - len(piece)
        batch.append(piece)
    yield batch


def _find_once(text: str, old: str, label: str) -> int:
    if not old:
        raise BadInput(f"{label}: the old text is empty")
    at = text.find(old)
    if at < 0:
        raise Changed(f"{label}: the old text was not found", "read the file and copy it exactly")
    again = text.find(old, at + 1)
    if again >= 0:
        first, second = (text.count("\n", 0, place) + 1 for place in (at, again))
        raise BadInput(
            f"{label}: the old text is not unique: it is on line {first} and on line {second}",
            "include more of the text around it",
        )
    return at


def _with_line_ends(new: str, old: str, nearby: str) -> str:
    """Ends each new line as the line it stands for was ended, which matters if they are mixed."""
    ends: list[str] = _LINE_END.findall(old) or [nearby]
    *lines, last = new.split("\n")
    if len(set(ends)) == 1:
        return ends[0].join([*lines, last])
    out, old_at, new_at = [], 0, 0
    for old_start, new_start, size in diff.matching(_LINE_END.split(old)[:-1], lines):
        for step, line in enumerate(lines[new_at:new_start]):
            out.append(line + ends[min(old_at + step, len(ends) - 1)])
        out += [lines[new_start + step] + ends[old_start + step] for step in range(size)]
        old_at, new_at = old_start + size, new_start + size
    return "".join([*out, last])
