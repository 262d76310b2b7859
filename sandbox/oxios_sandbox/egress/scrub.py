"""Replacing secret values in a stream of bytes, however the stream is cut."""

from __future__ import annotations

import base64
import html
import html.entities
import json
import re
import string
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache, partial
from itertools import chain
from urllib.parse import quote, quote_plus

_TOKEN_BYTES = (string.ascii_letters + string.digits + "-_.~+/=%\\&#;\0").encode()
_TEXT_BYTES = bytes([0, *range(0x20, 0x100)])
# No escape of one character is longer.
_ESCAPE_BYTES = 36
# A shorter piece of base64 would turn up in innocent data.
_SHORTEST_BASE64 = 8
# What a reader looks past, as a JSON string has it: tags, Markdown's marks, and what is invisible.
_MARKUP = (
    r"<[^<>]*+>|\]\((?>(?:[^()]|\([^()]*+\))*)\)|[*`~\[]|\\[\"\\]"
    "|\u00ad|\u200b|\u200c|\u200d|\u2060|\ufeff|&(?:shy|zwn?j|#8203|#x200[bB]);"
)
_SPACING = r"| ++|[|]|\\[nrt]"
# A shorter value could be spelled by innocent words in a row.
_SHORTEST_SPACED = 16


def _json(text: str) -> str:
    return json.dumps(text)[1:-1]


_ESCAPES: tuple[Callable[[str], str], ...] = (
    str,
    partial(quote, safe=""),
    quote,
    quote_plus,
    lambda text: re.sub("%..", lambda escape: escape[0].lower(), quote(text, safe="")),
    _json,
    lambda text: _json(text).replace("/", "\\/"),
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    # Servers commonly read header bytes as Latin-1.
    lambda text: _json(text.encode().decode("latin-1")),
    html.escape,
)


def spellings(value: str, placeholder: str) -> dict[bytes, bytes]:
    """The ways a server is likely to repeat `value`, each with what the guest gets instead."""
    found: dict[bytes, bytes] = {}
    for escape in _ESCAPES:
        found.setdefault(escape(value).encode(), escape(placeholder).encode())
    # Less the last byte, it is found in either byte order.
    found.setdefault(value.encode("utf-16-le")[:-1], placeholder.encode("utf-16-le")[:-1])
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        for offset in range(3):
            inner = _inside_base64(encode, value.encode(), offset)
            if len(inner) >= _SHORTEST_BASE64:
                found.setdefault(inner, _inside_base64(encode, placeholder.encode(), offset))
    return found


def _inside_base64(encode: Callable[[bytes], bytes], data: bytes, offset: int) -> bytes:
    """The characters that `data` alone decides, when it starts at `offset` of a longer text."""
    return encode(bytes(offset) + data)[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]


@cache
def _entity_names() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    # The longest first, so that "amp;" is tried before "amp".
    for name in sorted(html.entities.html5, key=len, reverse=True):
        names.setdefault(html.entities.html5[name], []).append(name)
    return names


@lru_cache(64)
def _escaped(value: str, between: str = "") -> re.Pattern[bytes]:
    """Matches `value` with any of its characters escaped for HTML, a URL or JSON."""

    def one(character: str) -> str:
        code, units = ord(character), character.encode("utf-16-be").hex(" ", 2).split()
        entities = [f"#0{{0,16}}{code};?", f"#(?i:x0{{0,16}}{code:x});?"]
        ways = [
            f"&(?:{'|'.join(entities + _entity_names().get(character, []))})",
            "".join(f"%(?i:{byte:02x})" for byte in character.encode()),
            "".join(rf"\\u(?i:{unit})" for unit in units),
            *([re.escape(f"\\{character}")] if character in '/"\\' else []),
            re.escape(character),
        ]
        return f"(?:{'|'.join(ways)})"

    return re.compile(between.join(map(one, value)).encode())


class Scrubber:
    """Filters one stream: `feed` each piece, then `flush`.

    It holds back an unfinished word at the end of a piece, and never a finished line. Holding back
    only what starts like a secret would tell a guest, a byte at a time, how the secret starts.
    """

    def __init__(
        self, replacements: Mapping[bytes, bytes], values: Mapping[str, str] | None = None
    ) -> None:
        """`values` are also found in any mixture of escapes. Each has its placeholder."""
        self._replacements = replacements
        self._values = values or {}
        sizes = [*map(len, replacements), *(len(value) * _ESCAPE_BYTES for value in self._values)]
        self._reach = max(sizes, default=1) - 1
        unusual = b"".join(replacements).translate(None, _TOKEN_BYTES)
        self._word_bytes = _TEXT_BYTES if unusual else _TOKEN_BYTES
        self._held = b""

    @classmethod
    def blanking(cls, values: Iterable[str]) -> Scrubber:
        """Writes x for each byte, so that base64 around a value stays whole."""
        blanks = {value: "x" * len(value.encode()) for value in values if value}
        found = (spellings(*pair).items() for pair in blanks.items())
        return cls(dict(chain.from_iterable(found)), blanks)

    def text(self, text: str) -> str:
        """Like `whole`. Call it once the text is decoded, and before it is shortened."""
        return self.whole(text.encode(errors="replace")).decode(errors="replace")

    def page(self, data: bytes) -> bytes:
        """Like `whole`, for JSON that holds HTML or Markdown, whose markup may split a value."""
        data = self.whole(data)
        for value, placeholder in self._values.items():
            between = f"(?:{_MARKUP}{_SPACING * (len(value) >= _SHORTEST_SPACED)}){{0,64}}?"
            data = placeholder.encode().join(_escaped(value, between).split(data))
        return data

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        start = max(0, len(data) - self._reach)
        settled = start + len(data[start:].rstrip(self._word_bytes))
        clean, self._held = self._replace(data, settled)
        return clean

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self.whole(held)

    def whole(self, data: bytes) -> bytes:
        """Scrubs something complete, leaving the stream as it is."""
        return self._replace(data, len(data))[0]

    def _replace(self, data: bytes, settled: int) -> tuple[bytes, bytes]:
        """Replaces the matches that start before `settled`. Also returns what is left over."""
        matches = []
        for spelling, stand_in in self._replacements.items():
            at = data.find(spelling)
            while 0 <= at < settled:
                matches.append((at, -len(spelling), 0, stand_in))
                at = data.find(spelling, at + 1)
        if self._values and any(mark in data for mark in b"&%\\"):
            for value, placeholder in self._values.items():
                # They sort after a known spelling, whose placeholder is escaped to suit.
                matches += [
                    (found.start(), -len(found[0]), 1, placeholder.encode())
                    for found in _escaped(value).finditer(data)
                    if found.start() < settled
                ]
        parts, done = [], 0
        for at, minus_size, _, stand_in in sorted(matches):
            if at >= done:
                parts += [data[done:at], stand_in]
                done = at - minus_size
        end = max(done, settled)
        return b"".join([*parts, data[done:end]]), data[end:]
