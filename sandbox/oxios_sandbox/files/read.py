"""Reads a page of text, or a stream of bytes, in bounded memory."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from oxios_sandbox.errors import BadInput, Changed
from oxios_sandbox.files.names import locate
from oxios_sandbox.files.recent import Recent, version_of
from oxios_sandbox.files.stop import Stop, check, never
from oxios_sandbox.files.text import CHUNK, Encoding, named, sniff
from oxios_sandbox.paths import Files, explained, open_regular

DEFAULT_BYTES = 256 << 10
MAX_BYTES = 2 << 20
_STEP_BYTES = 64 << 10
_COUNTED_BYTES = 64 << 20
_KEPT_FILES, _KEPT_PLACES = 64, 128


@dataclass(frozen=True)
class Page:
    size: int
    text: str = ""
    # Empty for a binary file.
    encoding: str = ""
    # Where the next page starts; 0 at the end of the file.
    next_offset: int = 0
    next_column: int = 0
    warning: str = ""
    tail: str = ""
    total_lines: int = 0


class _Place(NamedTuple):
    """A point in a file from which decoding can go on."""

    byte: int
    line: int = 1
    column: int = 0
    decoder: tuple[bytes, int] | None = None


# Without these, each page would count the lines from the start of the file.
_known = Recent[tuple[Encoding, tuple[_Place, ...]]](_KEPT_FILES)


def read(
    files: Files,
    path: str,
    *,
    offset: int = 0,
    limit: int = 0,
    column: int = 0,
    max_bytes: int = 0,
    encoding: str = "",
    tail_bytes: int = 0,
    stopped: Stop = never,
) -> Page:
    """Up to `limit` lines from line `offset`, counting from 1, less its first `column` characters.

    A page ends with a whole line, unless one line alone is over `max_bytes`.
    """
    require_counts(offset=offset, limit=limit, column=column, max_bytes=max_bytes)
    require_counts(tail_bytes=tail_bytes)
    # Four bytes hold any character, so that every page makes progress.
    room = max(4, min(max_bytes or DEFAULT_BYTES, MAX_BYTES))
    first = max(offset, 1)
    given, real = named(encoding), locate(files, path)
    with open_regular(real) as file, explained(real):
        fd = file.fileno()
        size = os.fstat(fd).st_size
        version = version_of(fd) if size > _STEP_BYTES else None
        # A first page trusts nothing that was kept.
        known = _known.get((version, given)) if (first, column) > (1, 0) else None
        found, earlier = known or (sniff(fd, given), ())
        if found is None:
            return Page(size)
        places = deque(earlier, _KEPT_PLACES)
        before = (each for each in places if (each.line, each.column) <= (first, column))
        start = max(before, default=_Place(len(found.bom)))
        ahead, ends, pieces = "", 0, _decode(fd, found, start, places, stopped)
        if first > 1 or column:
            columns = column - start.column if start.line == first else column
            pieces = _skip_columns(_skip_lines(pieces, first - start.line), columns)
        for piece in pieces:
            ahead += piece
            if len(ahead) > room or (limit and (ends := ends + piece.count("\n")) > limit):
                break
        if version:
            _known.put((version, given), (found, tuple(places)), 1)
        goes_on = tail_bytes and (limit or len(ahead.encode()) > room)
        ending = _ending(fd, found, size, tail_bytes, stopped) if goes_on else ("", 0)
    text = ahead.encode()[:room].decode(errors="ignore")
    if len(text) < len(ahead) and "\n" in text:
        text = text[: text.rindex("\n") + 1]
    if limit and text.count("\n") >= limit:
        text = text[: len(text) - len(text.split("\n", limit)[-1])]
    warning = found.warning
    if not warning and "\ufffd" in text:
        warning = f"U+FFFD may stand for bytes that are not valid {found.name}"
    if len(text) == len(ahead):
        return Page(size, text, found.name, warning=warning)
    lines = text.count("\n")
    next_column = 0 if lines else column + len(text)
    return Page(size, text, found.name, first + lines, next_column, warning, *ending)


def _ending(fd: int, encoding: Encoding, size: int, wanted: int, stopped: Stop) -> tuple[str, int]:
    """The last lines, and how many there are in all if they can be counted quickly."""
    # In UTF-16 and UTF-32, a character starts at a multiple of two or four.
    start = max(len(encoding.bom), -(-(size - min(wanted, _STEP_BYTES)) // 4) * 4)
    tail = encoding.decoder().decode(os.pread(fd, max(size - start, 0), start), final=True)
    if start > len(encoding.bom):
        tail = tail.partition("\n")[2] or tail
    if size > _COUNTED_BYTES:
        return tail, 0
    pieces = _decode(fd, encoding, _Place(len(encoding.bom)), deque(maxlen=0), stopped)
    return tail, sum(piece.count("\n") for piece in pieces) + (not tail.endswith("\n"))


def download(
    files: Files, path: str, *, offset: int = 0, stopped: Stop = never
) -> Iterator[tuple[os.stat_result, bytes]]:
    """The bytes that the file had when it was opened, in at least one chunk.

    A file may grow meanwhile, as a log does. One that is rewritten in place ends in Changed.
    """
    require_counts(offset=offset)
    real = locate(files, path)
    with open_regular(real) as file, explained(real):
        status = os.fstat(file.fileno())
        if offset > status.st_size:
            raise BadInput(f"offset {offset} is past the end of {real}")
        for at in range(offset, max(status.st_size, offset + 1), CHUNK):
            check(stopped)
            wanted = min(CHUNK, status.st_size - at)
            chunk = os.pread(file.fileno(), wanted, at)
            now = os.fstat(file.fileno())
            rewritten = now.st_mtime_ns != status.st_mtime_ns and now.st_size <= status.st_size
            if rewritten or len(chunk) < wanted:
                raise Changed(f"{real} changed during the download")
            yield status, chunk


def require_counts(**counts: int) -> None:
    for name, count in counts.items():
        if count < 0:
            raise BadInput(f"{name} cannot be negative")


def _decode(
    fd: int, encoding: Encoding, place: _Place, passed: deque[_Place], stopped: Stop
) -> Iterator[str]:
    """The text from `place` on. Adds to `passed` the place at which each later piece starts."""
    decoder = encoding.decoder()
    if place.decoder:
        decoder.setstate(place.decoder)
    byte, line, column, _ = place
    while True:
        check(stopped)
        if not (chunk := os.pread(fd, _STEP_BYTES, byte)):
            break
        yield (piece := decoder.decode(chunk))
        byte += len(chunk)
        ends = piece.count("\n")
        line += ends
        column = len(piece) - piece.rindex("\n") - 1 if ends else column + len(piece)
        passed.append(_Place(byte, line, column, decoder.getstate()))
    yield decoder.decode(b"", final=True)


def _skip_lines(pieces: Iterator[str], count: int) -> Iterator[str]:
    for piece in pieces:
        ends = piece.count("\n")
        if ends >= count:
            yield piece.split("\n", count)[-1]
            yield from pieces
        count -= ends


def _skip_columns(pieces: Iterator[str], count: int) -> Iterator[str]:
    for piece in pieces:
        end = piece.find("\n", 0, count)
        if end >= 0 or len(piece) >= count:
            yield piece[end if end >= 0 else count :]
            yield from pieces
        count -= len(piece)
