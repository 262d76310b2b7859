r"""File names as callers see them: always valid Unicode, and good to pass back.

A byte that is not UTF-8 is written `\x80` to `\xff`. A backslash stands for itself, except where
that would read as such an escape: there it is written `\x5c`.
"""

from __future__ import annotations

import os
import posixpath
import re
import unicodedata

from oxios_policies.patterns import components, within
from oxios_sandbox.errors import PathRefused
from oxios_sandbox.paths import Files, status_of

_AMBIGUOUS = re.compile(rb"\\(?=x(?:[89a-f][0-9a-f]|5c))")
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f]|5c)")


def escape(name: str) -> str:
    if name.isascii() and "\\" not in name:
        return name
    return _AMBIGUOUS.sub(rb"\\x5c", os.fsencode(name)).decode(errors="backslashreplace")


def unescape(text: str) -> str:
    if text.isascii() and "\\" not in text:
        return text
    # Decoded as a whole, so that escaping the bytes of a hidden name gives that very name.
    raw = text.encode(errors="surrogateescape")
    return os.fsdecode(_ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), raw))


def shown(files: Files, real: str) -> str:
    """Spells a path for the caller: relative if it is in the workspace."""
    workspace = files.view.workspace
    if workspace and within(real, workspace):
        real = real[len(workspace) :].lstrip("/") or "."
    return escape(files.view.shown(real))


def locate(files: Files, path: str, *, write: bool = False, itself: bool = False) -> str:
    """Resolves a caller's path. A name that is missing finds its composed or decomposed twin.

    The two look alike, so whoever retypes a listed name cannot know which one it was.
    """
    real = files.resolve(unescape(path), write=write, itself=itself)
    if real.isascii() or status_of(real):
        return real
    here = "/"
    for name in components(real):
        twins = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        spellings = [posixpath.join(here, twin) for twin in twins]
        here = next((twin for twin in spellings if _visible(files, twin)), spellings[0])
    return files.resolve(here, write=write, itself=itself)


def _visible(files: Files, path: str) -> bool:
    try:
        return status_of(files.resolve(path)) is not None
    except PathRefused:
        return False
