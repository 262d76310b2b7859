"""A server at a URL, spoken to over streamable HTTP with credentials that no caller sees."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from oxios_sandbox.egress.scrub import Scrubber
from oxios_sandbox.wire import Message
from oxios_server.domains import http


class Http:
    def __init__(self, server: Message, max_bytes: int, fail: Callable[[str], None]) -> None:
        self._server = server
        self._scrubber = Scrubber.blanking(server["secrets"])
        self._max_bytes = max_bytes
        self._fail = fail
        self._bytes, self._requests = 0, 0
        # Whether the server may have forgotten the session.
        self.doubtful = False

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        """The SDK's transport."""
        client = http.client(
            self._server["url"],
            # What is compressed cannot be bounded by counting it as it arrives.
            headers={**self._server["headers"], "Accept-Encoding": b"identity"},
            timeout=httpx2.Timeout(None, connect=self._server["connect_seconds"]),
            event_hooks={"response": [self._watch]},
        )
        # The SDK follows no redirect to another origin.
        transport = streamable_http_client(
            self._server["url"],
            http_client=client,
            max_sse_event_size=None,
            keep_open_on_network_error=True,
        )
        async with client, transport as streams:
            yield streams

    async def _watch(self, response: httpx2.Response) -> None:
        status = response.status_code if response.request.method == "POST" else 0
        # Past the handshake, a 403 is about one tool.
        if status == 401 or (status == 403 and not self._requests):
            self._fail(f"refused the kernel's credentials (HTTP {status})")
        # Many answer so, and not with 404, once they have been restarted.
        self.doubtful |= status == 400
        if response.headers.get("content-encoding", "identity") != "identity":
            self._refuse("compressed its answer, though it was asked not to")
        response.stream = _Counted(response.stream, self)

    def count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._max_bytes * max(self._requests, 1):
            self._refuse(
                f"was cut off for flooding: it sent more than {self._max_bytes} bytes"
                " for one request"
            )

    def _refuse(self, why: str) -> None:
        self._fail(why)
        raise httpx2.ReadError(why)

    def expect(self, requests: int) -> None:
        """One more of the `requests` under way is about to go out, so the server may say more."""
        self._bytes, self._requests = 0, requests

    def scrub(self, data: bytes) -> bytes:
        """Takes out the credentials that the server was sent."""
        return self._scrubber.whole(data)


class _Counted(httpx2.AsyncByteStream):
    def __init__(self, inner: Any, link: Http) -> None:
        self._inner = inner
        self._link = link

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._inner:
            self._link.count(len(chunk))
            yield chunk

    async def aclose(self) -> None:
        await self._inner.aclose()
