"""Reads git's configuration files, and changes settings in one without touching the rest."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

# The values of each key, in order. A key is in lower case, but for its subsection.
Settings = Mapping[str, Sequence[str]]

_PART = re.compile(
    r"""\s++|\ufeff|[#;][^\n]*+
    | \[(?!\])(?P<section>[a-zA-Z0-9.-]*+)
      (?:[ \t\r]++"(?P<subsection>(?>(?:[^"\\\n]|\\[^\n])*))")?\]
    | (?P<name>[a-zA-Z][a-zA-Z0-9-]*+)[ \t]*+
      (?:=(?P<value>(?>(?:[^"\\\n#;]|\\\r?.|"(?>(?:[^"\\\n]|\\\r?.)*)")*)))?
      (?:[#;][^\n]*+)?(?=\r?\n|\Z)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
# Git passes over spaces until a value has its first character.
_LEAD = re.compile(r'\A(?:[ \t\r]|\\\r?\n|"")+')
_PIECE = re.compile(r'\\\r?\n|\\(.)|"', re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b"}


class _Line(NamedTuple):
    section: str
    # Empty for a section's header.
    name: str
    value: str
    start: int
    end: int


def _text(content: bytes) -> str:
    """As git does, it takes the end for a line's, which a backslash may come before."""
    return content.decode(errors="surrogateescape").removesuffix("\n") + "\n"


def _lines(text: str) -> list[_Line]:
    lines: list[_Line] = []
    at, section = 0, ""
    while at < len(text):
        if not (part := _PART.match(text, at)):
            raise ValueError(f"line {text.count(chr(10), 0, at) + 1} is not a setting")
        at = part.end()
        if part["section"] is not None:
            section = part["section"].lower()
            if part["subsection"] is not None:
                section += "." + re.sub(r"\\(.)", r"\1", part["subsection"])
            lines.append(_Line(section, "", "", *part.span()))
        elif part["name"]:
            raw = "true" if part["value"] is None else _LEAD.sub("", part["value"]).rstrip(" \t\r")
            value = _PIECE.sub(lambda piece: _ESCAPES.get(piece[1], piece[1] or ""), raw)
            lines.append(
                _Line(section, part["name"].lower(), value.partition("\0")[0], *part.span())
            )
    return lines


@lru_cache(32)
def parse(content: bytes) -> Settings:
    """Raises ValueError."""
    found: dict[str, list[str]] = {}
    for line in _lines(_text(content)):
        if line.name:
            found.setdefault(f"{line.section}.{line.name}", []).append(line.value)
    return found


def edit(content: bytes, changes: Settings) -> bytes:
    """Gives each key just these values. They are written out afresh, never copied as typed."""
    text = _text(content)
    lines = _lines(text)
    added: dict[str, str] = {}
    for key, values in changes.items():
        section, _, name = key.rpartition(".")
        new = "".join(f"\n\t{name} = {_quoted(value)}" for value in values)
        added[section] = added.get(section, "") + new
    going = {line for line in lines if f"{line.section}.{line.name}" in changes}
    # So does the header of a section that this leaves empty.
    used = {line.section for line in lines if line.name and line not in going}
    going |= {line for line in lines if added.get(line.section) == "" and line.section not in used}
    last = {line.section: line for line in lines}
    pieces, at = [], 0
    for line in lines:
        before = text[at : line.start].rstrip(" \t").removesuffix("\n").removesuffix("\r")
        # What follows a header on its line must not join the line before.
        before += "" if text.startswith(("\n", "\r\n"), line.end) or line.name else "\n"
        pieces.append(before if line in going else text[at : line.end])
        if last[line.section] is line:
            pieces.append(added.pop(line.section, ""))
        at = line.end
    pieces.append(text[at:].removesuffix("\n"))
    pieces += (f"\n{_header(section)}{new}" for section, new in added.items() if new)
    return ("".join(pieces).lstrip("\n") + "\n").encode(errors="surrogateescape")


def _header(section: str) -> str:
    name, dot, subsection = section.partition(".")
    return f'[{name} "{_escaped(subsection)}"]' if dot else f"[{name}]"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _quoted(value: str) -> str:
    plain = value == value.strip() and not re.search(r"[#;\t\r]", value)
    return _escaped(value) if plain else f'"{_escaped(value)}"'
