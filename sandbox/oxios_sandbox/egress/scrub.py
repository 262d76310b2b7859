"""Replacing secret values in a stream of bytes, however the stream is cut."""

from __future__ import annotations

import base64
import html
import json
import re
import string
from collections.abc import Callable, Mapping
from functools import partial
from urllib.parse import quote, quote_plus

_TOKEN_BYTES = (string.ascii_letters + string.digits + "-_.~+/=%\\").encode()
_TEXT_BYTES = bytes(range(0x20, 0x100))
# A shorter piece of base64 would turn up in innocent data.
_SHORTEST_BASE64 = 8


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
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        for offset in range(3):
            inner = _inside_base64(encode, value.encode(), offset)
            if len(inner) >= _SHORTEST_BASE64:
                found.setdefault(inner, _inside_base64(encode, placeholder.encode(), offset))
    return found


def _inside_base64(encode: Callable[[bytes], bytes], data: bytes, offset: int) -> bytes:
    """The characters that `data` alone decides, when it starts at `offset` of a longer text."""
    return encode(bytes(offset) + data)[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]


class Scrubber:
    """Filters one stream: `feed` each piece, then `flush`.

    It holds back an unfinished word at the end of a piece, and never a finished line. Holding back
    only what starts like a secret would tell a guest, a byte at a time, how the secret starts.
    """

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements = replacements
        self._reach = max(map(len, replacements), default=1) - 1
        unusual = b"".join(replacements).translate(None, _TOKEN_BYTES)
        self._word_bytes = _TEXT_BYTES if unusual else _TOKEN_BYTES
        self._held = b""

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
        for spelling in self._replacements:
            at = data.find(spelling)
            while 0 <= at < settled:
                matches.append((at, -len(spelling), spelling))
                at = data.find(spelling, at + 1)
        parts, done = [], 0
        for at, _, spelling in sorted(matches):
            if at >= done:
                parts += [data[done:at], self._replacements[spelling]]
                done = at + len(spelling)
        end = max(done, settled)
        return b"".join([*parts, data[done:end]]), data[end:]
