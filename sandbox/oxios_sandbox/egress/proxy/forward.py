"""Plain HTTP through an operator's proxy that gives no tunnel to the port, as Squid by default.

A session gets one end of a socket pair, and takes it for the host. The request that it writes there
goes on with the whole URL and the operator's credentials, which are kept out of the reply.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import h11

from oxios_sandbox.egress.addresses import join_authority
from oxios_sandbox.egress.proxy.exchange import Exchange, checkable
from oxios_sandbox.egress.proxy.messages import Peer, end_to_end, error_reply, without
from oxios_sandbox.egress.proxy.sniff import sniff
from oxios_sandbox.egress.proxy.streams import Tcp
from oxios_sandbox.egress.rules import Caps, Failure
from oxios_sandbox.egress.scrub import Scrubber, spellings

_REDACTED = "REDACTED"


class _ClosingPeer(Peer):
    """Says that a reply is the connection's last, since proxies hang up when they like."""

    async def send(self, event: h11.Event) -> None:
        if isinstance(event, h11.Response):
            headers = [*event.headers.raw_items(), (b"Connection", b"close")]
            event = h11.Response(
                status_code=event.status_code, headers=headers, reason=event.reason
            )
        await super().send(event)


async def forward(
    session: Tcp,
    proxy: Tcp,
    to: tuple[str, int],
    authorization: str,
    refuse: Callable[[str], Awaitable[Failure]],
) -> None:
    """Serves one request, and closes both sockets."""
    near = _ClosingPeer(session, h11.SERVER, Caps.header_bytes)
    with (
        contextlib.closing(session),
        contextlib.closing(proxy),
        contextlib.suppress(OSError, h11.ProtocolError, Failure),
    ):
        request = await _request(near, proxy)
        if not request:
            await refuse(f"the upstream proxy allows only plain HTTP to {join_authority(*to)}")
        # A proxy may answer TRACE itself, with the credentials.
        elif request.method.upper() in (b"TRACE", b"TRACK") or request.target[:1] != b"/":
            failure = await refuse("that request is not sent to the upstream proxy")
            await session.write(error_reply(failure))
        else:
            authority = join_authority(*to).removesuffix(":80").encode()
            await _exchange(near, proxy, request, authority, authorization)


async def _request(near: Peer, proxy: Tcp) -> h11.Request | None:
    """None for any other protocol, or for a client that waits to be greeted."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(Caps.connect_seconds):
            if (spoken := await sniff(near.stream, proxy)) == "nothing":
                raise ConnectionError
            if spoken == "http" and isinstance(request := await near.receive(), h11.Request):
                return request
    return None


async def _exchange(
    near: Peer, proxy: Tcp, request: h11.Request, authority: bytes, authorization: str
) -> None:
    headers = [(b"Host", authority), *without(end_to_end(request, upgrade=False), b"host")]
    scrubber = None
    if authorization:
        # Some error pages quote the request.
        headers = [*checkable(headers), (b"Proxy-Authorization", authorization.encode())]
        scrubber = Scrubber(spellings(authorization, _REDACTED), {authorization: _REDACTED})
    url = b"http://" + authority + request.target
    outgoing = h11.Request(method=request.method, target=url, headers=headers)
    far = Peer(proxy, h11.CLIENT, Caps.header_bytes)
    await Exchange(near, far, outgoing, scrubber, near.body(), ruled=True).run()
