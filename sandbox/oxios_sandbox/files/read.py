"""Reads a page of text, or a stream of bytes, in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from oxios_sandbox.errors import BadInput, Changed
from oxios_sandbox.files.names import locate
from oxios_sandbox.files.stop import Stop, check, never
from oxios_sandbox.files.text import CHUNK, Encoding, sniff
from oxios_sandbox.paths import Files, explained, open_regular

DEFAULT_BYTES = 256 << 10
MAX_BYTES = 2 << 20
_SMALL_BYTES = 64 << 10


@dataclass(frozen=True)
class Page:
    size: int
    text: str = ""
    # Empty for a binary file.
    encoding: str = ""
    # Where the next page starts; 0 at the end of the file.
    next_offset: int = 0
    next_column: int = 0


def read(
    files: Files,
    path: str,
    *,
    offset: int = 0,
    limit: int = 0,
    column: int = 0,
    max_bytes: int = 0,
    stopped: Stop = never,
) -> Page:
    """Up to `limit` lines from line `offset`, counting from 1, less its first `column` characters.

    A page ends with a whole line, unless one line alone is over `max_bytes`.
    """
    require_counts(offset=offset, limit=limit, column=column, max_bytes=max_bytes)
    # Four bytes hold any character, so that every page makes progress.
    room = max(4, min(max_bytes or DEFAULT_BYTES, MAX_BYTES))
    first = max(offset, 1)
    real = locate(files, path)
    with open_regular(real) as file, explained(real):
        size = os.fstat(file.fileno()).st_size
        encoding = sniff(file.fileno())
        if encoding is None:
            return Page(size)
        ahead, pieces = "", _decode(file, encoding, stopped)
        if first > 1 or column:
            pieces = _skip_columns(_skip_lines(pieces, first - 1), column)
        for piece in pieces:
            ahead += piece
            if len(ahead) > room:
                break
    text = ahead.encode()[:room].decode(errors="ignore")
    if len(text) < len(ahead) and "\n" in text:
        text = text[: text.rindex("\n") + 1]
    if limit and text.count("\n") >= limit:
        text = text[: len(text) - len(text.split("\n", limit)[-1])]
    if len(text) == len(ahead):
        return Page(size, text, encoding.name)
    lines = text.count("\n")
    return Page(size, text, encoding.name, first + lines, 0 if lines else column + len(text))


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


def _decode(file: BinaryIO, encoding: Encoding, stopped: Stop) -> Iterator[str]:
    check(stopped)
    # Most files fit in this, and a buffer of a whole chunk takes longer to get than they to read.
    head = os.pread(file.fileno(), _SMALL_BYTES, len(encoding.bom))
    if not os.pread(file.fileno(), 1, len(encoding.bom) + len(head)):
        yield head.decode(encoding.name, "replace")
        return
    decoder = encoding.decoder()
    file.seek(len(encoding.bom))
    while chunk := file.read(CHUNK):
        check(stopped)
        yield decoder.decode(chunk)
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
