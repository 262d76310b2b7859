"""Plain HTTP through an operator's proxy that gives no tunnel to the port, as Squid by default.

A session gets one end of a socket pair, and takes it for the host. The request that it writes there
goes on to the kernel, in the one spelling that egress/forwarding.py takes.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import h11

from oxios_sandbox.egress.addresses import join_authority
from oxios_sandbox.egress.forwarding import NOT_FORWARDED
from oxios_sandbox.egress.proxy.exchange import Exchange
from oxios_sandbox.egress.proxy.messages import Peer, end_to_end, error_reply, without
from oxios_sandbox.egress.proxy.sniff import sniff
from oxios_sandbox.egress.proxy.streams import Tcp
from oxios_sandbox.egress.rules import Caps, Failure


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
        elif request.method.upper() in NOT_FORWARDED or request.target[:1] != b"/":
            failure = await refuse("that request is not sent to the upstream proxy")
            await session.write(error_reply(failure))
        else:
            await _exchange(near, proxy, request)


async def _request(near: Peer, proxy: Tcp) -> h11.Request | None:
    """None for any other protocol, or for a client that waits to be greeted."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(Caps.connect_seconds):
            if (spoken := await sniff(near.stream, proxy)) == "nothing":
                raise ConnectionError
            if spoken == "http" and isinstance(request := await near.receive(), h11.Request):
                return request
    return None


async def _exchange(near: Peer, proxy: Tcp, request: h11.Request) -> None:
    # h11 insists on a Host, which the kernel replaces.
    headers = [(b"Host", b"unused"), *without(end_to_end(request, upgrade=False), b"host")]
    outgoing = h11.Request(method=request.method, target=request.target, headers=headers)
    far = Peer(proxy, h11.CLIENT, Caps.header_bytes)
    await Exchange(near, far, outgoing, None, near.body(), ruled=True).run()
