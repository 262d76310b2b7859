"""Writes text, or a stream of bytes."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass

from oxios_sandbox.errors import BadInput
from oxios_sandbox.files.names import locate
from oxios_sandbox.files.replace import Draft, Original, locked, undone_on_failure
from oxios_sandbox.files.stop import Stop, check, never
from oxios_sandbox.files.text import CHUNK, Encoding, named, sniff
from oxios_sandbox.paths import Files, by_descriptor, explained


@dataclass(frozen=True)
class Written:
    size: int
    created: bool
    # False if the file was changed in place.
    atomic: bool
    sha256: str = ""
    warning: str = ""


def locate_file(files: Files, path: str) -> str:
    """Resolves the path of a file that is to be written."""
    real = locate(files, path, write=True)
    if path.endswith(("/", "/.")):
        raise BadInput(f"{path} names a folder", errno="EISDIR")
    files.check_leaf(real)
    return real


def write(
    files: Files,
    path: str,
    text: str,
    *,
    append: bool = False,
    verbatim: bool = False,
    encoding: str = "",
    stopped: Stop = never,
) -> Written:
    """Writes in the file's own encoding and line ends; with `verbatim`, as plain UTF-8.

    Either way, an `encoding` that is named is the one that is written.
    """
    given, real = named(encoding), locate_file(files, path)
    with explained(real):
        while True:
            with locked(real, stopped) as original:
                like = None if verbatim else original
                data, warning = _encoded(text, like, given, real, bool(original and append))
                files.need_room(real, len(data), added=append)
                if original and append:
                    if given:
                        _check_unmixed(original.file.fileno(), given, real)
                    return Written(_append(original, data), False, False, warning=warning)
                with Draft(files, real) as draft:
                    draft.file.write(data)
                    if original:
                        return Written(len(data), False, draft.replace(original), warning=warning)
                    if draft.create():
                        return Written(len(data), created=True, atomic=True)


def upload(
    files: Files,
    path: str,
    chunks: Iterable[bytes],
    *,
    mode: int | None = None,
    sha256: str = "",
    stopped: Stop = never,
) -> Written:
    """Stores exact bytes. If `chunks` raises, or the digest differs, nothing has changed."""
    if mode is not None and not 0 <= mode <= 0o777:
        raise BadInput(f"mode {mode:#o} is not between 0 and 0o777")
    real = locate_file(files, path)
    with explained(real):
        # Refuses a folder or a read-only file now, and not after a gigabyte.
        with locked(real, stopped):
            pass
        with Draft(files, real) as draft:
            digest = hashlib.sha256()
            files.need_room(real, 0)
            for chunk in chunks:
                check(stopped)
                files.need_room(real, draft.file.tell() + len(chunk))
                digest.update(chunk)
                draft.file.write(chunk)
            size, received = draft.file.tell(), digest.hexdigest()
            if sha256 and sha256.lower() != received:
                raise BadInput(f"the upload to {real} has SHA-256 {received}, not {sha256}")
            while True:
                with locked(real, stopped) as original:
                    # Again, since the file that it was to replace may have been moved away.
                    files.need_room(real, size)
                    if original:
                        return Written(size, False, draft.replace(original, mode), received)
                    if draft.create(mode):
                        return Written(size, True, True, received)


def _encoded(
    text: str, like: Original | None, given: Encoding | None, real: str, append: bool
) -> tuple[bytes, str]:
    """The bytes to write, and a warning if their encoding is a guess."""
    encoding = given or Encoding()
    if like and (own := sniff(like.file.fileno(), given)):
        head = own.decoder().decode(os.pread(like.file.fileno(), CHUNK, len(own.bom)))
        if "\r" not in text and 2 * head.count("\r\n") > head.count("\n"):
            text = text.replace("\n", "\r\n")
        if append or not given or (own.name == given.name and own.bom):
            encoding = own
    if encoding.bom and not append:
        return encoding.bom + encoding.encode(text.removeprefix("\ufeff"), real), ""
    return encoding.encode(text, real), "" if text.isascii() else encoding.warning


def _check_unmixed(fd: int, given: Encoding, real: str) -> None:
    """A byte order mark overrules the caller, who in turn knows better than a guess."""
    head = os.pread(fd, CHUNK, 0)
    fits = given.name == "utf-8" or (head.isascii() and given.encode("a", real) == b"a")
    if head and not fits and sniff(fd) == Encoding():
        raise BadInput(
            f"{real} is in utf-8, and adding {given.name} would mix two encodings",
            "leave encoding out, or write all of the file to convert it",
        )


def _append(original: Original, data: bytes) -> int:
    """Returns the new size."""
    # In place, so that a program which has the file open, such as a logger, keeps writing to it.
    fd = os.open(by_descriptor(original.file.fileno()), os.O_WRONLY | os.O_APPEND)
    try:
        if original.status.st_mode & (stat.S_ISUID | stat.S_ISGID):
            os.fchmod(fd, original.status.st_mode & 0o1777)
        with undone_on_failure(fd, os.fstat(fd).st_size):
            while data:
                data = data[os.write(fd, data) :]
            os.fsync(fd)
        return os.fstat(fd).st_size
    finally:
        os.close(fd)
