"""Unified diffs in git's dialect, in time that the content cannot blow up.

difflib alone is cubic at worst. Here lines that occur once on each side anchor the comparison, and
difflib sees only the small gaps between them.
"""

from __future__ import annotations

import io
import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import AnyStr

from oxios_sandbox.files.stop import Stop, check, checking, never

CONTEXT = 3
FILE, PROGRAM, LINK = 0o100644, 0o100755, 0o120000
# In pairs of lines: for one gap, and for all the gaps of a file.
_GAP_BUDGET = 20_000
_FILE_BUDGET = 1_000_000
# No other thread runs during a call into C, so a large file is taken in steps.
_STEP_BYTES = 1 << 16

# Where a run of equal lines starts on each side, and its length.
Run = tuple[int, int, int]


def unified(
    name: bytes,
    old: bytes | None,
    new: bytes | None,
    old_mode: int = FILE,
    new_mode: int = FILE,
    *,
    stopped: Stop = never,
) -> bytes:
    """One file's part of a patch. None stands for a side where the file does not exist."""
    if old == new and old_mode == new_mode:
        return b""
    left, right = (_quoted(side + name.lstrip(b"/")) for side in (b"a/", b"b/"))
    out = [b"diff --git %s %s\n" % (left, right)]
    if old is None:
        left = b"/dev/null"
        out.append(b"new file mode %o\n" % new_mode)
    elif new is None:
        right = b"/dev/null"
        out.append(b"deleted file mode %o\n" % old_mode)
    elif old_mode != new_mode:
        out.append(b"old mode %o\nnew mode %o\n" % (old_mode, new_mode))
    if (old or b"") != (new or b""):
        for mark, side in ((b"---", left), (b"+++", right)):
            out.append(b"%s %s%s\n" % (mark, side, b"\t" if b" " in side else b""))
        out += checking(
            _hunks(_lines(old or b"", stopped), _lines(new or b"", stopped), stopped), stopped
        )
    return b"".join(out)


def _lines(data: bytes, stopped: Stop) -> list[bytes]:
    stream, lines = io.BytesIO(data), []
    while some := stream.readlines(_STEP_BYTES):
        check(stopped)
        lines += some
    return lines


def matching(old: Sequence[AnyStr], new: Sequence[AnyStr], stopped: Stop = never) -> list[Run]:
    """Runs of equal lines, in order. The last is empty and marks the end of both sides."""
    head, tail = _common_ends(old, new, stopped)
    old_end, new_end = len(old) - tail, len(new) - tail
    unique = _anchors(old[head:old_end], new[head:new_end], stopped)
    anchors: list[Run] = [(a + head, b + head, 1) for a, b in checking(unique, stopped)]
    runs: list[Run] = [(0, 0, head)]
    budget, i, j = _FILE_BUDGET, head, head
    for anchor in checking([*anchors, (old_end, new_end, tail)], stopped):
        if anchor[0] > i and anchor[1] > j:
            left, right = old[i : anchor[0]], new[j : anchor[1]]
            start, end = _common_ends(left, right, stopped)
            left, right = left[start : len(left) - end], right[start : len(right) - end]
            runs.append((i, j, start))
            if 0 < len(left) * len(right) <= min(_GAP_BUDGET, budget):
                budget -= len(left) * len(right)
                blocks = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
                runs += [(i + start + a, j + start + b, size) for a, b, size in blocks]
            runs.append((anchor[0] - end, anchor[1] - end, end))
        runs.append(anchor)
        i, j = anchor[0] + anchor[2], anchor[1] + anchor[2]
    return [*(run for run in checking(runs, stopped) if run[2]), (len(old), len(new), 0)]


def _common_ends(old: Sequence[AnyStr], new: Sequence[AnyStr], stopped: Stop) -> tuple[int, int]:
    most = min(len(old), len(new))
    head = next((at for at in checking(range(most), stopped) if old[at] != new[at]), most)
    rest = checking(range(most - head), stopped)
    return head, next((at for at in rest if old[-1 - at] != new[-1 - at]), most - head)


def _anchors(old: Sequence[AnyStr], new: Sequence[AnyStr], stopped: Stop) -> list[tuple[int, int]]:
    """The longest series of lines that occur once on each side, in the same order."""
    old_counts, new_counts = Counter(checking(old, stopped)), Counter(checking(new, stopped))
    numbered = enumerate(checking(new, stopped))
    places = {line: j for j, line in numbered if new_counts[line] == old_counts[line] == 1}
    pairs = [(i, places[line]) for i, line in enumerate(checking(old, stopped)) if line in places]
    tops: list[int] = []
    lengths = []
    for _, j in checking(pairs, stopped):
        length = bisect_left(tops, j)
        tops[length : length + 1] = [j]
        lengths.append(length)
    series: list[tuple[int, int]] = []
    for pair, length in zip(checking(reversed(pairs), stopped), reversed(lengths), strict=True):
        if length == len(tops) - 1 - len(series):
            series.append(pair)
    return series[::-1]


def _hunks(old: list[bytes], new: list[bytes], stopped: Stop) -> Iterator[bytes]:
    groups: list[list[tuple[int, int, int, int]]] = []
    i = j = 0
    for old_start, new_start, size in checking(matching(old, new, stopped), stopped):
        if (i, j) != (old_start, new_start):
            if not groups or i - groups[-1][-1][1] > 2 * CONTEXT:
                groups.append([])
            groups[-1].append((i, old_start, j, new_start))
        i, j = old_start + size, new_start + size
    for group in groups:
        lead, trail = min(CONTEXT, group[0][0]), min(CONTEXT, len(old) - group[-1][1])
        at, end = group[0][0] - lead, group[-1][1] + trail
        yield b"@@ -%s +%s @@\n" % (_span(at, end), _span(group[0][2] - lead, group[-1][3] + trail))
        for old_start, old_end, new_start, new_end in group:
            yield from _marked(b" ", old[at:old_start])
            yield from _marked(b"-", old[old_start:old_end])
            yield from _marked(b"+", new[new_start:new_end])
            at = old_end
        yield from _marked(b" ", old[at:end])


def _span(start: int, end: int) -> bytes:
    if end - start == 1:
        return b"%d" % end
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _quoted(name: bytes) -> bytes:
    if os.fsdecode(name).isprintable() and b'"' not in name and b"\\" not in name:
        return name
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return b'"%s"' % b"".join(b"%c" % byte if byte in plain else b"\\%03o" % byte for byte in name)
