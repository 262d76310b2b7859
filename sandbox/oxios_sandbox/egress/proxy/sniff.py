"""Finding out what is spoken on a connection to a host that has a secret or a rule."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal

from oxios_sandbox.egress.proxy.streams import PIECE, Stream, pieces, running
from oxios_sandbox.egress.scrub import Scrubber

_TLS_HANDSHAKE = b"\x16"
_REQUEST_LINE = re.compile(rb"[A-Z-]+ \S+ HTTP/")
_START_OF_ONE = re.compile(rb"[A-Z-]+( \S*( [HTP]*)?)?")
_PATIENCE_SECONDS = 1
_WEB_REPLIES = (b"HTTP/", b"\x16\x03")


async def sniff(guest: Stream, server: Stream) -> Literal["tls", "http", "other", "nothing"]:
    """Consumes nothing. If the server speaks first, it is neither TLS nor HTTP."""
    async with running(guest.peek(), server.peek()) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    if not any(task.result() for task in done):
        return "nothing"
    if tasks[0] not in done:
        return "other"
    start = await guest.read()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while len(start) < PIECE and _START_OF_ONE.fullmatch(start):
                if not (more := await guest.read()):
                    break
                start += more
    guest.unread(start)
    if start.startswith(_TLS_HANDSHAKE):
        return "tls"
    return "http" if _REQUEST_LINE.match(start) else "other"


async def watched(
    server: Stream, scrubber: Scrubber, refuse: Callable[[str], Awaitable[Exception]]
) -> AsyncIterator[bytes]:
    """Replies in an unknown protocol. No secret is sent in one, but the server may know it.

    Its framing cannot be rewritten, so the connection is cut instead.
    """
    seen = b""
    async for data in pieces(server):
        if len(seen) < len(_WEB_REPLIES[0]) and (seen + data).startswith(_WEB_REPLIES):
            raise await refuse("answered a request that could not be checked for secrets")
        seen = seen[-PIECE // 8 :] + data
        if scrubber.whole(seen) != seen:
            raise await refuse("sent a secret in a protocol other than HTTP")
        yield data
