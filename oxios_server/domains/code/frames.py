"""Tells an interpreter's messages from the output that they travel among.

A message is one or more frames: a marker, the kind, flags for the first and last frame, the size,
and that many bytes. The marker only keeps ordinary output from being mistaken. A cell can find it
out, so a message is a guest's word like the rest.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator

OUTPUT, TOO_LARGE = b"", b"!"
READY, DISPLAY, DONE = b"r", b"d", b"e"
MAX_MESSAGE_BYTES = 8 << 20
_FIRST, _LAST = 1, 2
_HEAD = struct.Struct(">cBH")


def new_marker() -> bytes:
    # No text has its first byte, so text is never held back as a possible start of it.
    return b"\xff" + os.urandom(8).hex().encode()


class Splitter:
    """For one stream."""

    def __init__(self, marker: bytes) -> None:
        self._marker = marker
        self._held = b""
        self._message = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yields (kind, content)."""
        data, at, marker = self._held + data, 0, self._marker
        while True:
            if (start := data.find(marker, at)) < 0:
                start = data.rfind(marker[:1], max(at, len(data) - len(marker)))
                if start < 0 or not marker.startswith(data[start:]):
                    start = len(data)
            if start > at:
                yield OUTPUT, data[at:start]
            body = start + len(marker) + _HEAD.size
            if body > len(data):
                break
            kind, flags, size = _HEAD.unpack_from(data, body - _HEAD.size)
            if (at := body + size) > len(data):
                break
            if flags & _FIRST:
                self._message.clear()
            if len(self._message) <= MAX_MESSAGE_BYTES:
                self._message += data[body:at]
            if flags & _LAST:
                fits = len(self._message) <= MAX_MESSAGE_BYTES
                yield (kind, bytes(self._message)) if fits else (TOO_LARGE, b"")
                self._message.clear()
        self._held = data[start:]
