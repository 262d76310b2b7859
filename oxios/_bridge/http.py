"""Streamable HTTP on loopback. The bridge holds no token: each request brings its own."""

from __future__ import annotations

import asyncio
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import grpc
import uvicorn
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from oxios._bridge.connection import Connection
from oxios._bridge.server import Bridge, Context
from oxios._client import AsyncKernel
from oxios._shared.channel import shared_channel
from oxios._shared.token import MAX_LENGTH, Token, redact
from oxios._shared.transport import MAX_MESSAGE_BYTES, RelayTransport
from oxios.errors import InvalidToken, OxiosError

PATH = "/mcp"
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_SECURITY = TransportSecuritySettings(
    allowed_hosts=[f"{host}{port}" for host in _HOSTS for port in ("", ":*")],
    allowed_origins=[f"http://{host}{port}" for host in _HOSTS for port in ("", ":*")],
)
_CACHED_TOKENS = 256
_IDLE_SECONDS = 1800


@dataclass
class _Use:
    """Of a connection, which is made only once the SDK has let a request of it through."""

    connection: Connection | None = None
    requests: int = 0
    last: float = 0


class _App:
    def __init__(self, channel: grpc.aio.Channel, address: str, compact: bool) -> None:
        self._channel, self._address = channel, address
        self._kernel = lru_cache(_CACHED_TOKENS)(self._open)
        # By token and session. Requests with no session count as one connection of their token.
        self._uses: dict[tuple[str, str], _Use] = {}
        self.sessions = StreamableHTTPSessionManager(
            Bridge(self._connection, compact=compact),
            security_settings=_SECURITY,
            max_request_body_size=MAX_MESSAGE_BYTES,
            session_idle_timeout=_IDLE_SECONDS,
        )

    def _open(self, bearer: str) -> AsyncKernel:
        return AsyncKernel(RelayTransport(self._channel, self._address, Token(bearer)))

    def _connection(self, context: Context) -> Connection:
        assert context.request is not None
        use = self._uses.setdefault(self._key(context.request), _Use(last=time.monotonic()))
        use.connection = use.connection or Connection(self._kernel(_bearer(context.request)))
        return use.connection

    def _key(self, request: Request) -> tuple[str, str]:
        return _bearer(request), request.headers.get("mcp-session-id", "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Uvicorn cancels it only as it stops, and would log that as a fault.
        with suppress(asyncio.CancelledError):
            await self._answer(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := await self._refusal(request := Request(scope)):
            await refusal(scope, receive, send)
            return
        use = self._uses.setdefault(key := self._key(request), _Use())
        use.requests += 1
        try:
            await self.sessions.handle_request(scope, receive, send)
        finally:
            use.requests, use.last = use.requests - 1, time.monotonic()
            if (request.method == "DELETE" and key[1]) or not (use.requests or use.connection):
                self._end(key)

    def _end(self, key: tuple[str, str]) -> None:
        if (use := self._uses.pop(key, None)) and use.connection:
            use.connection.close()

    async def end_idle(self) -> None:
        """Until it is cancelled, when it ends them all."""
        try:
            while True:
                await asyncio.sleep(_IDLE_SECONDS / 30)
                for key, use in list(self._uses.items()):
                    if not use.requests and time.monotonic() > use.last + _IDLE_SECONDS:
                        self._end(key)
        finally:
            for key in list(self._uses):
                self._end(key)

    async def _refusal(self, request: Request) -> Response | None:
        # First, so that a web page cannot even write refusals into the audit log.
        if response := await TransportSecurityMiddleware(_SECURITY).validate_request(request):
            return response
        if request.scope["path"].rstrip("/") != PATH:
            return PlainTextResponse(f"the endpoint is {PATH}\n", 404)
        try:
            kernel = self._kernel(_bearer(request))
            await kernel.tools.list()
        except InvalidToken as error:
            challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
            return PlainTextResponse(redact(f"{error}\n"), 401, challenge)
        except OxiosError as error:
            return PlainTextResponse(redact(f"{error}\n"), 503)
        # The SDK ties a session to this, so that no other token can join or cancel it.
        holder = AccessToken(token="", client_id=kernel.token.id, scopes=[])
        request.scope["user"] = AuthenticatedUser(holder)
        return None


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise InvalidToken("no token was given", remedy="send Authorization: Bearer TOKEN")
    return token


async def serve_http(address: str, listener: socket.socket, *, compact: bool = False) -> None:
    """Until SIGINT or SIGTERM."""
    async with shared_channel(address) as channel:
        app = _App(channel, address, compact)
        settings = uvicorn.Config(
            app,
            lifespan="off",
            http="h11",
            ws="none",
            log_level="warning",
            proxy_headers=False,
            h11_max_incomplete_event_size=2 * MAX_LENGTH,
            timeout_graceful_shutdown=1,
        )
        async with app.sessions.run():
            ending = asyncio.create_task(app.end_idle())
            try:
                await uvicorn.Server(settings).serve([listener])
            finally:
                ending.cancel()
