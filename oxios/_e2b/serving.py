"""Runs the endpoint on a listening socket."""

from __future__ import annotations

import asyncio
import socket
from typing import Any

import h11
import uvicorn
from starlette.datastructures import Headers
from uvicorn.protocols.http.h11_impl import H11Protocol

from oxios._client import AsyncKernel
from oxios._e2b import limits
from oxios._e2b.addresses import address_of
from oxios._e2b.app import App
from oxios._e2b.failures import Failure
from oxios._e2b.ports import Visitor
from oxios._shared import addressing
from oxios._shared.channel import shared_channel
from oxios._shared.transport import RelayTransport

_TICK_SECONDS = 2


class _Impatient(H11Protocol):
    """Uvicorn would wait for ever for a request's headers, and for a client to read."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._state: object = None
        self._made = self.loop.time()
        self._tick(0)
        if len(self.connections) >= limits.CONNECTIONS:
            self._make_room()

    def _make_room(self) -> None:
        """Or clients with no key could take every connection, and just keep them open."""
        others = (each for each in self.connections if isinstance(each, _Impatient))
        idle = [each for each in others if not each._answering or each._stalled]
        oldest = min(idle, key=lambda each: (each is self, each._answering, each._made))
        self.connections.discard(oldest)
        oldest.transport.abort()

    @property
    def _answering(self) -> bool:
        return bool(self.cycle and not self.cycle.response_complete)

    @property
    def _stalled(self) -> bool:
        """For a whole tick, its client has read nothing of a reply."""
        return self._waited > 0 and self.transport.get_write_buffer_size() > 0

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _tick(self, waited: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        busy = self._answering and not unsent
        if busy or self._state != (state := (self.cycle, unsent)):
            self._state, waited = None if busy else state, 0
        self._waited = waited
        idle = limits.IDLE_SECONDS if self.cycle else limits.FIRST_REQUEST_SECONDS
        self._timer = self.loop.call_later(_TICK_SECONDS, self._tick, waited + _TICK_SECONDS)
        if waited >= (limits.STALL_SECONDS if unsent else idle):
            self.transport.abort()


class _Dispatching(_Impatient):
    """Takes a request for a guest's server from uvicorn, by the way that WebSockets leave it.

    Through ASGI, neither a half-closed stream nor a change to another protocol could pass.
    """

    def _should_upgrade(self) -> bool:
        app: Any = self.config.app
        try:
            self._address = address_of(Headers(raw=self.headers), loopback=app.loopback)
        except Failure:
            # The app refuses it.
            return False
        return bool(self._address.port)

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._timer.cancel()
        self._unset_keepalive_if_required()
        self.connections.discard(self)
        streams = asyncio.StreamReaderProtocol(reader := asyncio.StreamReader())
        self.transport.set_protocol(streams)
        streams.connection_made(self.transport)
        if self.flow.write_paused:
            streams.pause_writing()
        writer = asyncio.StreamWriter(self.transport, streams, reader, self.loop)
        app: Any = self.config.app
        serving = app.ports.serve(self._address, event, Visitor(self.conn, reader, writer))
        self.tasks.add(task := self.loop.create_task(serving))
        task.add_done_callback(self.tasks.discard)


async def serve(address: str, listener: socket.socket, tls: tuple[str, str] | None) -> None:
    """Until SIGINT or SIGTERM. `tls` is the files of a certificate and its key."""
    loopback = addressing.is_loopback(listener.getsockname()[0])
    assert loopback or tls
    files: dict[str, Any] = {"ssl_certfile": tls[0], "ssl_keyfile": tls[1]} if tls else {}
    async with shared_channel(address) as channel:
        app = App(
            lambda token: AsyncKernel(RelayTransport(channel, address, token)), loopback=loopback
        )
        settings = uvicorn.Config(
            app,
            lifespan="off",
            http=_Dispatching,
            ws="none",
            # A line of the access log would hold a signed URL.
            access_log=False,
            log_level="warning",
            proxy_headers=False,
            h11_max_incomplete_event_size=limits.HEADER_BYTES,
            limit_concurrency=limits.CONNECTIONS,
            timeout_keep_alive=limits.IDLE_SECONDS,
            timeout_graceful_shutdown=1,
            **files,
        )
        await uvicorn.Server(settings).serve([listener])
