"""One connection from the guest, from its first byte to its last."""

from __future__ import annotations

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import h11

from oxios_sandbox.egress.addresses import LOCAL, join_authority
from oxios_sandbox.egress.proxy.exchange import Exchange, checkable
from oxios_sandbox.egress.proxy.kernel import Kernel, Upstream
from oxios_sandbox.egress.proxy.messages import (
    Headers,
    Peer,
    Target,
    end_to_end,
    error_reply,
    has_body,
    parse_authority,
    parse_url,
    tokens,
    without,
)
from oxios_sandbox.egress.proxy.permits import Refused, admit
from oxios_sandbox.egress.proxy.sniff import sniff, watched
from oxios_sandbox.egress.proxy.streams import Stream, Tcp, Tls, relay
from oxios_sandbox.egress.proxy.tunnel import pass_through
from oxios_sandbox.egress.rules import Caps, Failure
from oxios_sandbox.egress.trust import verifying_context
from oxios_sandbox.egress.vault import Vault

_LINGER_SECONDS = 2
_PLACEHOLDER_BYTES = 64


@dataclass(frozen=True)
class Shared:
    """What the connections of one sandbox have in common."""

    kernel: Kernel
    vault: Vault
    caps: Caps
    roots: bytes
    # None if there are no secrets or rules, and so nothing to intercept.
    server_context: Callable[[str], ssl.SSLContext] | None


class Session:
    def __init__(self, shared: Shared, guest: Tcp) -> None:
        self._shared = shared
        self._kernel = shared.kernel
        self._guest = guest
        self._upstream: Upstream | None = None
        # Set once HTTP is spoken on `_upstream`.
        self._server: tuple[Target, Peer] | None = None

    async def run(self, destination: tuple[str, int] | None) -> None:
        """Serves a forwarded port, or with no destination the proxy."""
        if destination:
            await self._tunnel(await self._dial(*destination))
        else:
            await self._serve_http(self._guest, None)

    def close(self, *, reset: bool) -> None:
        self._guest.close(reset=reset)
        self._hang_up(reset=reset)

    def _hang_up(self, *, reset: bool = False) -> None:
        if self._upstream:
            self._upstream.tcp.close(reset=reset)
        self._upstream = self._server = None

    async def _dial(self, host: str, port: int) -> Upstream:
        self._hang_up()
        self._upstream = await self._kernel.connect(host, port)
        return self._upstream

    async def _tunnel(self, upstream: Upstream) -> None:
        guest, server, host, port = self._guest, upstream.tcp, upstream.host, upstream.port
        if not (upstream.secrets or upstream.checks):
            return await pass_through(guest, server)

        async def refuse(what: str) -> Failure:
            return await self._kernel.refuse(host, port, f"{join_authority(host, port)} {what}")

        match await sniff(guest, server):
            case "nothing" if upstream.checks:
                await guest.finish()
            case "other" if upstream.checks:
                why = "was not sent HTTP, and only some requests to it are granted"
                raise await self._kernel.refuse_request(
                    upstream, Refused("", "", why, ("", host, ""))
                )
            case "other" | "nothing":
                await relay(guest, server, watched(server, self._shared.vault.scrubber(), refuse))
            case "http":
                await self._serve_http(guest, Target(host, port, tls=False))
            case "tls" if self._shared.server_context:
                inside = Tls(guest, self._shared.server_context(host), None)
                async with asyncio.timeout(self._shared.caps.header_seconds):
                    await inside.handshake()
                await self._serve_http(inside, Target(host, port, tls=True))
        return None

    async def _serve_http(self, stream: Stream, tunnel: Target | None) -> None:
        guest = Peer(stream, h11.SERVER, self._shared.caps.header_bytes)
        try:
            while request := await self._next_request(guest):
                if request.method == b"CONNECT":
                    await self._accept_connect(guest, request, tunnel)
                    break
                await self._forward(guest, request, tunnel)
                if not guest.next_cycle():
                    break
        except Failure as failure:
            if guest.state.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
                raise
            await stream.write(error_reply(failure))
        self._hang_up()
        await stream.finish()
        # Closing with input unread would reset the connection before the guest read our reply.
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._guest.read():
                    pass

    async def _next_request(self, guest: Peer) -> h11.Request | None:
        caps = self._shared.caps
        too_long = Failure(431, f"the request's headers are over {caps.header_bytes} bytes")
        try:
            async with asyncio.timeout(caps.header_seconds):
                request = await guest.receive()
        except TimeoutError:
            return None
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise too_long from None
            raise Failure(400, "the request is not valid HTTP/1.1") from None
        if not isinstance(request, h11.Request):
            return None
        # h11 applies the limit only to a head that arrives in several pieces.
        if (
            len(request.target) + sum(len(k) + len(v) for k, v in request.headers)
            > caps.header_bytes
        ):
            raise too_long
        return request

    async def _accept_connect(
        self, guest: Peer, request: h11.Request, tunnel: Target | None
    ) -> None:
        host, port = parse_authority(request.target)
        if tunnel or port is None or has_body(request):
            raise Failure(400, "CONNECT goes to the proxy, with a host and port and no body")
        await guest.receive()
        upstream = await self._dial(host, port)
        # Sent by hand, because some clients take h11's framing headers at their word.
        guest.state.send(h11.Response(status_code=200, headers=[]))
        await guest.detach().write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await self._tunnel(upstream)

    async def _forward(self, guest: Peer, request: h11.Request, tunnel: Target | None) -> None:
        if tunnel:
            target, authority, path = await self._inside_tunnel(request, tunnel)
        else:
            # The URL decides, and the Host header is rewritten to agree with it.
            target, authority, path = parse_url(request.target)
        earlier = self._server
        upstream, server = await self._server_for(target, parse_authority(authority)[0])
        reused = self._server is earlier

        protocols = tokens(request, b"upgrade")
        websocket = protocols == [b"websocket"] and request.method == b"GET"
        upgrade = websocket if upstream.secrets or upstream.checks else bool(protocols)
        headers, scrubber = without(end_to_end(request, upgrade=upgrade), b"host"), None
        body = guest.body()
        if upstream.checks:
            try:
                path, body = admit(request, path, body, upstream.checks, websocket=websocket)
            except Refused as refused:
                raise await self._kernel.refuse_request(upstream, refused) from None
            if has_body(request):
                # A server that leaves a body unread would take it for the next request.
                headers.append((b"Connection", b"close"))
        if upstream.secrets:
            sent: dict[bytes, bytes] = {}
            headers = await self._reveal(checkable(headers), upstream, target, sent)
            scrubber = self._shared.vault.scrubber(sent)
            body = self._noting_placeholders(upstream, body)
            for name in {s.name for s in upstream.secrets} & {*self._shared.vault.named_in(path)}:
                await self._kernel.misplaced(upstream, name, "URL")
        try:
            headers = [(b"Host", authority), *headers]
            outgoing = h11.Request(method=request.method, target=path, headers=headers)
            await Exchange(guest, server, outgoing, scrubber, body, bool(upstream.checks)).run()
        except Refused as refused:
            raise await self._kernel.refuse_request(upstream, refused) from None
        except (OSError, h11.ProtocolError):
            if reused:
                # The server may have dropped an idle connection. Clients retry on a bare close.
                raise
            # h11's own messages quote the bytes, which may hold a secret.
            where = join_authority(target.host, target.port)
            raise Failure(502, f"{where} did not send a valid HTTP response") from None
        if not server.next_cycle() or server.state.trailing_data != (b"", False):
            self._hang_up()

    async def _noting_placeholders(
        self, upstream: Upstream, body: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        """Passes the body on. A placeholder in it is told to the kernel, once."""
        untold, seen = {secret.name for secret in upstream.secrets}, b""
        async for data in body:
            seen = seen[-_PLACEHOLDER_BYTES:] + data
            for name in untold.intersection(self._shared.vault.named_in(seen)):
                untold.remove(name)
                await self._kernel.misplaced(upstream, name, "body")
            yield data

    async def _inside_tunnel(
        self, request: h11.Request, tunnel: Target
    ) -> tuple[Target, bytes, bytes]:
        """A server may host other sites, so the request must name the one that was dialled."""
        where = join_authority(tunnel.host, tunnel.port)
        named = [value for name, value in request.headers if name == b"host"]
        path = request.target
        if not path.startswith(b"/") and path != b"*":
            _, authority, path = parse_url(path)
            named.append(authority)
        for host, port in map(parse_authority, named):
            same = host == tunnel.host or (host in LOCAL and tunnel.host in LOCAL)
            if not same or port not in (None, tunnel.port):
                other = join_authority(host, port or tunnel.port)
                reason = f"a request for {other} was sent on a connection to {where}"
                raise await self._kernel.refuse(host, port or tunnel.port, reason)
        return tunnel, named[0] if named else where.encode(), path

    async def _server_for(self, target: Target, name: str) -> tuple[Upstream, Peer]:
        upstream = self._upstream
        # A tunnel's first request finds a connection that nothing was said on yet.
        fits = self._server is None or self._server[0] == target
        if not (upstream and fits and upstream.tcp.is_quiet()):
            upstream = await self._dial(target.host, target.port)
        if self._server is None:
            stream = await self._verified(upstream, name) if target.tls else upstream.tcp
            self._server = target, Peer(stream, h11.CLIENT, self._shared.caps.header_bytes)
        return upstream, self._server[1]

    async def _verified(self, upstream: Upstream, name: str) -> Stream:
        host, port = upstream.host, upstream.port
        where = join_authority(host, port)
        try:
            stream = Tls(upstream.tcp, verifying_context(self._shared.roots), name)
            async with asyncio.timeout(self._shared.caps.header_seconds):
                await stream.handshake()
        except ssl.SSLCertVerificationError as error:
            reason = f"the certificate of {where} is not trusted: {error.verify_message}"
            raise Failure(502, str(await self._kernel.refuse(host, port, reason))) from None
        except OSError:
            raise Failure(502, f"the TLS handshake with {where} failed") from None
        return stream

    async def _reveal(
        self, headers: Headers, upstream: Upstream, target: Target, sent: dict[bytes, bytes]
    ) -> Headers:
        vault, host, port = self._shared.vault, upstream.host, upstream.port
        safe = [
            secret
            for secret in upstream.secrets
            if not secret.withheld and (target.tls or secret.in_clear)
        ]
        headers = [(name, vault.reveal(value, safe, sent)) for name, value in headers]
        for secret in upstream.secrets:
            if secret not in safe and any(vault.reveal(v, [secret], {}) != v for _, v in headers):
                where = join_authority(host, port)
                how = "by the web tools" if secret.withheld else "in clear text: use https"
                reason = f"the secret {secret.name} is not sent to {where} {how}"
                raise await self._kernel.refuse(host, port, reason)
        return headers
