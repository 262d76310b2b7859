"""Streamable HTTP on loopback. The bridge holds no token: each request brings its own."""

from __future__ import annotations

import socket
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

from oxios._bridge.server import Context, build
from oxios._client import AsyncKernel
from oxios._shared.channel import open_channel
from oxios._shared.token import MAX_LENGTH, Token, redact
from oxios._shared.transport import MAX_MESSAGE_BYTES, RelayTransport
from oxios._toolbox import AsyncToolbox
from oxios.errors import InvalidToken, OxiosError

PATH = "/mcp"
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_SECURITY = TransportSecuritySettings(
    allowed_hosts=[f"{host}{port}" for host in _HOSTS for port in ("", ":*")],
    allowed_origins=[f"http://{host}{port}" for host in _HOSTS for port in ("", ":*")],
)
_CACHED_TOKENS = 256


class _App:
    def __init__(self, channel: grpc.aio.Channel, address: str) -> None:
        self._channel, self._address = channel, address
        # A toolbox remembers the names that it gave to the gateway's tools.
        self._handles = lru_cache(_CACHED_TOKENS)(self._open)
        self.sessions = StreamableHTTPSessionManager(
            build(self._toolbox),
            security_settings=_SECURITY,
            max_request_body_size=MAX_MESSAGE_BYTES,
        )

    def _open(self, bearer: str) -> tuple[AsyncKernel, AsyncToolbox]:
        kernel = AsyncKernel(RelayTransport(self._channel, self._address, Token(bearer)))
        return kernel, AsyncToolbox(kernel)

    def _toolbox(self, context: Context) -> AsyncToolbox:
        assert context.request is not None
        return self._handles(_bearer(context.request))[1]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = await self._refusal(Request(scope)) or self.sessions.handle_request
        await respond(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        # First, so that a web page cannot even write refusals into the audit log.
        if response := await TransportSecurityMiddleware(_SECURITY).validate_request(request):
            return response
        if request.scope["path"].rstrip("/") != PATH:
            return PlainTextResponse(f"the endpoint is {PATH}\n", 404)
        try:
            kernel, _ = self._handles(_bearer(request))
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


async def serve_http(address: str, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM."""
    async with open_channel(address, grpc.aio) as channel:
        app = _App(channel, address)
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
            await uvicorn.Server(settings).serve([listener])
