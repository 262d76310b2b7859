"""One request and its response, streamed both ways at once."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

import h11

from oxios_sandbox.egress.proxy.messages import (
    Headers,
    Peer,
    accepts_websocket,
    end_to_end,
    tokens,
    without,
)
from oxios_sandbox.egress.proxy.replies import scrubbed_body, scrubbed_frames
from oxios_sandbox.egress.proxy.streams import pieces, relay, running
from oxios_sandbox.egress.rules import Failure
from oxios_sandbox.egress.scrub import Scrubber


def checkable(headers: Headers) -> Headers:
    """Asks for a reply that can be scrubbed: not compressed, and not cut up by the guest."""
    dropped = b"accept-encoding", b"range", b"if-range", b"request-range"
    kept = without(headers, *dropped, b"sec-websocket-extensions")
    return [*kept, (b"Accept-Encoding", b"identity")]


class Exchange:
    def __init__(
        self,
        guest: Peer,
        server: Peer,
        request: h11.Request,
        scrubber: Scrubber | None,
        body: AsyncIterator[bytes],
        ruled: bool,
    ) -> None:
        """`body` is the guest's. If `ruled`, nothing passes but that and a real WebSocket."""
        self._body = body
        self._ruled = ruled
        self._guest = guest
        self._server = server
        self._request = request
        self._scrubber = scrubber

    async def run(self) -> None:
        await self._server.send(self._request)
        # At once, since a server may send 100 Continue, or its answer, before it reads the body.
        async with running(self._upload(), self._download()) as (upload, download):
            await asyncio.wait((upload, download), return_when=asyncio.FIRST_COMPLETED)
            if not download.done():
                upload.result()
            switched = await download
        if switched:
            guest, server = self._guest.detach(), self._server.detach()
            scrubber = self._scrubber
            replies = scrubbed_frames(server, scrubber) if scrubber else pieces(server)
            await relay(guest, server, replies)

    async def _upload(self) -> None:
        try:
            async for data in self._body:
                if not await self._offer(h11.Data(data)):
                    return
        except h11.RemoteProtocolError:
            raise Failure(400, "the request's body is malformed or cut short") from None
        # Some servers add trailers to the headers, which were checked without them.
        await self._offer(h11.EndOfMessage(headers=[] if self._ruled else self._guest.trailers))
        # Tell a slow server when the guest stops waiting for it.
        if not await self._guest.stream.peek() and not self._guest.state.trailing_data[0]:
            await self._server.stream.finish()

    async def _offer(self, event: h11.Event) -> bool:
        """A server that stops reading may still have answered."""
        with contextlib.suppress(OSError):
            await self._server.send(event)
            return True
        return False

    async def _download(self) -> bool:
        """Passes the response on. Returns whether the connection changed protocol."""
        while isinstance(head := await self._server.receive(), h11.InformationalResponse):
            switched = head.status_code == 101
            if switched and self._ruled and not accepts_websocket(self._request, head):
                raise Failure(502, "the server switched protocols, and not to a WebSocket")
            if switched or self._guest.state.their_http_version != b"1.0":
                await self._send_head(head, end_to_end(head, upgrade=switched))
            if switched:
                return True
        if not isinstance(head, h11.Response):
            raise ConnectionError("the server closed the connection")

        headers, body = end_to_end(head, upgrade=False), self._server.body()
        has_body = self._request.method != b"HEAD" and head.status_code not in (204, 304)
        if self._scrubber and has_body:
            body = scrubbed_body(body, tokens(head, b"content-encoding"), self._scrubber)
            # The length may change. Without one, h11 frames the body in chunks.
            headers = without(headers, b"content-length", b"content-encoding", b"accept-ranges")
        await self._send_head(head, headers)
        async for data in body:
            if data:
                await self._guest.send(h11.Data(data))
            # Inflating can yield a great deal without ever waiting.
            await asyncio.sleep(0)
        chunked = self._guest.state.their_http_version != b"1.0"
        trailers = self._clean(self._server.trailers) if chunked else []
        await self._guest.send(h11.EndOfMessage(headers=trailers))
        return False

    async def _send_head(
        self, head: h11.Response | h11.InformationalResponse, headers: Headers
    ) -> None:
        reason = self._scrubber.whole(head.reason) if self._scrubber else head.reason
        clean = self._clean(headers)
        await self._guest.send(
            type(head)(status_code=head.status_code, headers=clean, reason=reason)
        )

    def _clean(self, headers: Headers) -> Headers:
        if not self._scrubber:
            return headers
        return [(self._scrubber.whole(name), self._scrubber.whole(text)) for name, text in headers]
