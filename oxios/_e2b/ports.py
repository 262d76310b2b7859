"""Passes a request on to a guest's server, and its reply back.

Each is the last of its connection. A client may keep one connection for several sandboxes and the
control API, and what it sends next, such as its key, must never reach this guest.
"""

from __future__ import annotations

import asyncio
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import h11
from starlette.datastructures import Headers

from oxios._e2b import http, limits
from oxios._e2b.addresses import Address
from oxios._e2b.failures import Failure, failure_of, gone
from oxios._e2b.options import Network
from oxios._e2b.sessions import Session, Sessions, same
from oxios._ports import CHUNK
from oxios._ports.asynchronous import Tunnel, reset
from oxios._shared.token import redact
from oxios.errors import Conflict, InvalidToken, NotFound, OxiosError
from oxios.v1.ports_pb2 import GuestPort

_Fields = list[tuple[bytes, bytes]]
_CLOSE = (b"Connection", b"close")
_KEEPING = (b"connection", b"keep-alive")
# The states of a client whose request is over, and will lead to no other protocol.
_ENDED = (h11.DONE, h11.MUST_CLOSE)
_LINGER_SECONDS = 1


class Ports:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        # By tree. Apart from its other requests, since anyone may send these.
        self._open = Counter[str]()

    async def serve(self, address: Address, request: h11.Request, visitor: Visitor) -> None:
        try:
            with suppress(OSError, h11.ProtocolError):
                try:
                    await self._pass_on(address, request, visitor)
                except Exception as error:
                    if visitor.answered:
                        return
                    visitor.refuse(_explained(error, address.port))
                await visitor.close()
        finally:
            if not visitor.writer.is_closing():
                reset(visitor.writer)

    async def _pass_on(self, address: Address, request: h11.Request, visitor: Visitor) -> None:
        session = self._session(address.id, Headers(raw=list(request.headers)))
        network = session.found.record.options.network or Network()
        with self._counted(session.tree):
            await self._sessions.wake(session)
            if not session.found.running:
                raise gone("it is paused")
            target = GuestPort(id=session.found.info.id, port=address.port)
            target.skip_loopback = network.expose_localhost_ports is False
            fields = _for_guest(request, session)
            if mask := network.mask_request_host:
                host = mask.replace("${PORT}", str(address.port)).encode()
                fields = [(b"Host", host), *_without(fields, b"host")]
            if not visitor.may_switch(request):
                fields = [*_without(fields, *_KEEPING, b"upgrade"), _CLOSE]
            passed = h11.Request(method=request.method, target=request.target, headers=fields)
            async with Tunnel(session.kernel, target) as tunnel:
                await _Exchange(visitor, tunnel).run(passed)

    def _session(self, id: str, headers: Headers) -> Session:
        if not (sessions := self._sessions.of(id)):
            raise gone("it has ended or is paused, or else the endpoint restarted")
        traffic = headers.get("e2b-traffic-access-token", "")
        for session in sessions:
            if same(session.traffic_token, traffic):
                return session
        # Another key may end before the sandbox does.
        session = max(sessions, key=lambda each: each.found.made_by(each.key.token))
        network = session.found.record.options.network
        if network and network.allow_public_traffic is False:
            raise Failure(403, "the header e2b-traffic-access-token is missing or wrong")
        return session

    @contextmanager
    def _counted(self, tree: str) -> Iterator[None]:
        full = self._open.total() >= limits.PORT_REQUESTS
        if full or self._open[tree] >= limits.PORT_REQUESTS_PER_TREE:
            raise Failure(429, "too many requests to sandboxes' ports are open")
        self._open[tree] += 1
        try:
            yield
        finally:
            self._open -= Counter([tree])


def _without(fields: _Fields, *names: bytes) -> _Fields:
    return [(name, value) for name, value in fields if name.lower() not in names]


def _for_guest(request: h11.Request, session: Session) -> _Fields:
    """An SDK's own HTTP client adds its credentials to every request."""

    def is_ours(name: bytes, value: str) -> bool:
        is_key = name == b"x-api-key" and redact(value) != value
        return name.startswith(b"e2b-") or is_key or same(session.access_token, value)

    fields = request.headers.raw_items()
    return [each for each in fields if not is_ours(each[0].lower(), each[1].decode("latin-1"))]


def _explained(error: Exception, port: int) -> Failure:
    """A visitor may be a stranger, and is told nothing of the key."""
    if isinstance(error, (InvalidToken, NotFound, Conflict)):
        return gone()
    if isinstance(error, OxiosError) and error.errno == "ECONNREFUSED":
        return Failure(502, f"The sandbox is running but port is not open: {port}")
    was_reset = isinstance(error, OxiosError) and error.errno == "ECONNRESET"
    if was_reset or isinstance(error, (OSError, h11.ProtocolError)):
        return Failure(502, f"the server on port {port} gave no valid HTTP reply")
    if isinstance(error, OxiosError):
        status = failure_of(error).status
        return Failure(status, f"the kernel refused port {port} ({error.reason}); see oxios audit")
    return failure_of(error)


class Visitor:
    """A connection that the HTTP server has let go of, once it had read a request's head."""

    def __init__(
        self, state: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.state, self.reader, self.writer = state, reader, writer
        if option := getattr(socket, "TCP_USER_TIMEOUT", None):
            # For one that has stopped reading.
            with suppress(OSError):
                sock = writer.get_extra_info("socket")
                sock.setsockopt(socket.IPPROTO_TCP, option, limits.STALL_SECONDS * 1000)

    @property
    def answered(self) -> bool:
        return self.state.our_state is not h11.SEND_RESPONSE

    @staticmethod
    def may_switch(request: h11.Request) -> bool:
        """Not to HTTP/2, over which its later requests would go to the guest."""
        asked = b"".join(value.lower() for name, value in request.headers if name == b"upgrade")
        return request.method == b"CONNECT" or bool(asked and b"h2" not in asked)

    async def next_event(self) -> h11.Event:
        try:
            while not isinstance(event := self.state.next_event(), h11.Event):
                async with asyncio.timeout(limits.STALL_SECONDS):
                    self.state.receive_data(await self.reader.read(CHUNK))
        except TimeoutError:
            raise Failure(408, f"the request sent nothing for {limits.STALL_SECONDS} s") from None
        except h11.RemoteProtocolError:
            raise Failure(400, "the request's body is not valid") from None
        return event

    def send(self, event: h11.Event) -> None:
        self.writer.write(self.state.send(event) or b"")

    def refuse(self, failure: Failure) -> None:
        body = http.encoded({"code": failure.status, "message": failure.message})
        fields = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        self.send(h11.Response(status_code=failure.status, headers=[*fields, _CLOSE]))
        # The reply to a HEAD has none.
        with suppress(h11.LocalProtocolError):
            self.send(h11.Data(data=body))

    async def close(self) -> None:
        """To close with its data unread would reset it, and it could lose the reply."""
        if self.writer.can_write_eof():
            self.writer.write_eof()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while await self.reader.read(CHUNK):
                        pass
        self.writer.close()


class _Exchange:
    def __init__(self, visitor: Visitor, tunnel: Tunnel) -> None:
        self._visitor, self._tunnel = visitor, tunnel
        self._guest = h11.Connection(h11.CLIENT, limits.HEADER_BYTES)

    async def run(self, request: h11.Request) -> None:
        """The reply may begin before the request has ended."""
        visitor = self._visitor
        await self._to_guest(request)
        try:
            async with asyncio.TaskGroup() as both:
                sending = both.create_task(self._send_body())
                await self._send_reply()
                sending.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if visitor.state.our_state is h11.SWITCHED_PROTOCOL:
            visitor.writer.write(self._guest.trailing_data[0])
            if early := visitor.state.trailing_data[0]:
                await self._tunnel.write(early)
            await self._tunnel.join(visitor.reader, visitor.writer)

    async def _to_guest(self, event: h11.Event) -> None:
        if data := self._guest.send(event):
            await self._tunnel.write(data)

    async def _send_body(self) -> None:
        visitor, state = self._visitor, self._visitor.state
        while state.their_state is h11.SEND_BODY:
            await self._to_guest(await visitor.next_event())
        # What follows is for the guest only if it switches protocols. The end is, in any case.
        while state.their_state in _ENDED or not state.trailing_data[0]:
            if not (data := await visitor.reader.read(CHUNK)):
                await self._tunnel.end_writing()
                return
            if state.their_state not in _ENDED:
                state.receive_data(data)

    async def _send_reply(self) -> None:
        visitor, guest = self._visitor, self._guest
        while guest.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            if not isinstance(event := guest.next_event(), h11.Event):
                guest.receive_data(await self._tunnel.read())
                continue
            if isinstance(event, h11.Response):
                fields = [*_without(event.headers.raw_items(), *_KEEPING, b"alt-svc"), _CLOSE]
                event = h11.Response(
                    status_code=event.status_code, headers=fields, reason=event.reason
                )
            elif isinstance(event, h11.InformationalResponse):
                event = h11.InformationalResponse(
                    status_code=event.status_code, headers=event.headers, reason=event.reason
                )
            visitor.send(event)
            await visitor.writer.drain()
