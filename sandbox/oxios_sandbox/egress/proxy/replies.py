"""Taking secrets out of what upstream sends back, under compression and WebSocket framing."""

from __future__ import annotations

import zlib
from collections.abc import AsyncIterator

from oxios_sandbox.egress.proxy.streams import PIECE, Stream
from oxios_sandbox.egress.rules import Failure
from oxios_sandbox.egress.scrub import Scrubber

_FINAL, _RESERVED, _CONTROL, _OPCODE, _MASKED = 0x80, 0x70, 0x08, 0x0F, 0x80


def scrubbed_body(
    body: AsyncIterator[bytes], codings: list[bytes], scrubber: Scrubber
) -> AsyncIterator[bytes]:
    """The body, decompressed and scrubbed. Fails at once on a coding that it cannot read."""
    for coding in reversed(codings):
        if coding in (b"gzip", b"x-gzip", b"deflate"):
            body = _inflated(body)
        elif coding != b"identity":
            raise Failure(502, "the reply's Content-Encoding cannot be checked for secrets")
    return _scrubbed(body, scrubber)


async def _scrubbed(body: AsyncIterator[bytes], scrubber: Scrubber) -> AsyncIterator[bytes]:
    async for data in body:
        yield scrubber.feed(data)
    yield scrubber.flush()


async def _inflated(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater, data = None, b""
    async for piece in body:
        data += piece
        while inflater or len(data) >= 2:
            inflater = inflater or zlib.decompressobj(_window(data))
            try:
                plain = inflater.decompress(data, PIECE)
            except zlib.error:
                raise Failure(502, "the reply's compressed body is damaged") from None
            yield plain
            if inflater.eof:
                # A gzip body may have several members.
                data, inflater = inflater.unused_data, None
            elif not (data := inflater.unconsumed_tail) and not plain:
                break
    if inflater or data:
        raise Failure(502, "the reply's compressed body is cut short")


def _window(start: bytes) -> int:
    """Tells gzip and zlib from the bare stream that some servers send as "deflate"."""
    is_zlib = start[0] & 0x0F == 8 and int.from_bytes(start[:2]) % 31 == 0
    return 32 + zlib.MAX_WBITS if is_zlib or start[:2] == b"\x1f\x8b" else -zlib.MAX_WBITS


async def scrubbed_frames(upstream: Stream, scrubber: Scrubber) -> AsyncIterator[bytes]:
    """A WebSocket server's frames, with each message scrubbed. Long frames become fragments."""
    while await upstream.peek():
        first, size = await upstream.read_exactly(2)
        if first & _RESERVED or size & _MASKED or (first & _CONTROL and size > 125):
            raise Failure(502, "a WebSocket frame cannot be checked for secrets")
        if size > 125:
            size = int.from_bytes(await upstream.read_exactly(2 if size == 126 else 8))
        if first & _CONTROL:
            yield _frame(first, scrubber.whole(await upstream.read_exactly(size))[:125])
            continue
        opcode = first & _OPCODE
        while size > PIECE:
            yield _frame(opcode, scrubber.feed(await upstream.read_exactly(PIECE)))
            opcode, size = 0, size - PIECE
        payload = scrubber.feed(await upstream.read_exactly(size))
        if first & _FINAL:
            payload += scrubber.flush()
        yield _frame(first & _FINAL | opcode, payload)


def _frame(first: int, payload: bytes) -> bytes:
    size = len(payload)
    if size < 126:
        return bytes((first, size)) + payload
    mark, width = (126, 2) if size < 1 << 16 else (127, 8)
    return bytes((first, mark)) + size.to_bytes(width) + payload
