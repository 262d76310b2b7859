"""Handles on a kernel: typed stubs that carry one token."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

import grpc
from google.protobuf import json_format
from google.protobuf.message import Message

from oxios._embedded import EmbeddedKernel
from oxios._shared import addressing, units
from oxios._shared.catalog import Rpc, catalog
from oxios._shared.channel import Connection, open_channel
from oxios._shared.terms import MintTerms, StrPath, Terms, as_list, tool_name
from oxios._shared.token import PREFIX, Token
from oxios._shared.transport import AsyncTransport, Transport
from oxios.errors import InvalidRequest, InvalidToken
from oxios.v1.stubs import AsyncStubs, Stubs

if TYPE_CHECKING:
    from oxios._ports import OnError
    from oxios._ports.asynchronous import AsyncForward
    from oxios._ports.blocking import Forward
    from oxios._sandbox.modes import Opening


class _Handle:
    _transport: Any
    # Only the handle that opened the channel closes it.
    _owns_channel = False
    _embedded: EmbeddedKernel | None = None

    def __init__(self, transport: Any) -> None:
        self._transport = transport

    @property
    def token(self) -> Token:
        token: Token = self._transport.token
        return token

    @property
    def address(self) -> str:
        return str(self._transport.address)

    def narrow(self, **terms: Unpack[Terms]) -> Self:
        """The same stubs with less authority, and no round trip. See `Token.narrow`."""
        return self.with_token(self.token.narrow(**terms))

    def with_token(self, token: Token | str) -> Self:
        """The same connection, with another token."""
        return type(self)(self._transport.under(_as_token(token)))

    def with_alias(self, alias: str) -> Self:
        """The same token, calling under an alias from an approval or a delegated task."""
        if not re.fullmatch("[a-z0-9-]{1,64}", alias):
            raise InvalidRequest(f"{alias[:64]!r} is not an alias")
        return type(self)(self._transport.under(self.token, alias))

    def __repr__(self) -> str:
        return f"<oxios.{type(self).__name__} {self.address} token {self.token.id}>"


class Kernel(_Handle, Stubs):
    """A kernel as one token sees it. Safe to share between threads."""

    def call(
        self, tool: str, arguments: Mapping[str, Any], *, deadline: float | None = None
    ) -> Message:
        """Calls a tool by name, with its request as proto JSON."""
        rpc, request = _request(tool, arguments)
        reply: Message = self._transport.unary(rpc.path, request, rpc.response, deadline)
        return reply

    def mint(
        self,
        policy: StrPath = "worker",
        *,
        unmask: Iterable[str] = (),
        auto_toolchains: bool = False,
        caches: bool = False,
        **terms: Unpack[MintTerms],
    ) -> Self:
        """A handle with a new token for `policy` plus `terms`, as `oxios token mint` gives.

        This handle must have the owner's credential: see `connect_owner`.
        """
        from oxios._minting import mint_request

        setup = {"auto_toolchains": auto_toolchains, "caches": caches}
        request = mint_request(self.address, policy, unmask, setup, terms)
        return self.with_token(self.tokens.mint(**request).token)

    def renew(self, child: _Handle | Token | str, *, ttl: float | str) -> Self:
        """A handle with a new text for `child`, which lasts `ttl` from now and is the same link.

        `child` was narrowed directly from this token. It is a handle, a token, or a link's id.
        """
        return self.with_token(self.tokens.renew(**_renewal(child, ttl)).token)

    def forward(
        self, id: str, port: int, *, local_port: int = 0, on_error: OnError | None = None
    ) -> Forward:
        """Shows a port of a sandbox or a process on this machine's loopback.

        The result's `port` is `local_port`, or else a free one. `on_error` hears why a connection
        failed, on a thread of its own.
        """
        from oxios._ports.blocking import Forward

        return Forward(self, id, port, local_port, on_error)

    def close(self) -> None:
        if self._owns_channel:
            self._transport.close()
        if self._embedded:
            self._embedded.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncKernel(_Handle, AsyncStubs):
    """A kernel as one token sees it, for asyncio. Cancelling a call kills its command."""

    async def call(
        self, tool: str, arguments: Mapping[str, Any], *, deadline: float | None = None
    ) -> Message:
        """Calls a tool by name, with its request as proto JSON."""
        rpc, request = _request(tool, arguments)
        reply: Message = await self._transport.unary(rpc.path, request, rpc.response, deadline)
        return reply

    async def mint(
        self,
        policy: StrPath = "worker",
        *,
        unmask: Iterable[str] = (),
        auto_toolchains: bool = False,
        caches: bool = False,
        **terms: Unpack[MintTerms],
    ) -> Self:
        """See `Kernel.mint`."""
        import asyncio

        from oxios._minting import mint_request

        setup = {"auto_toolchains": auto_toolchains, "caches": caches}
        request = await asyncio.to_thread(mint_request, self.address, policy, unmask, setup, terms)
        return self.with_token((await self.tokens.mint(**request)).token)

    async def renew(self, child: _Handle | Token | str, *, ttl: float | str) -> Self:
        """See `Kernel.renew`."""
        return self.with_token((await self.tokens.renew(**_renewal(child, ttl))).token)

    def forward(
        self, id: str, port: int, *, local_port: int = 0, on_error: OnError | None = None
    ) -> Opening[AsyncForward]:
        """See `Kernel.forward`. Await it, or use it in `async with`."""
        from oxios._ports.asynchronous import AsyncForward
        from oxios._sandbox.modes import Opening

        return Opening(AsyncForward._open(self, id, port, local_port, on_error))

    async def close(self) -> None:
        import asyncio

        if self._owns_channel:
            await self._transport.close()
        if self._embedded:
            await asyncio.to_thread(self._embedded.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _request(tool: str, arguments: Mapping[str, Any]) -> tuple[Rpc, Message]:
    try:
        rpc = catalog()[tool_name(tool)]
        if rpc.method.client_streaming or rpc.method.server_streaming:
            raise ValueError(f"{rpc.name} streams, so it needs its stub")
        if not isinstance(arguments, Mapping):
            raise ValueError(f"the arguments of {rpc.name} must be a JSON object")
        return rpc, json_format.ParseDict(dict(arguments), rpc.request())
    except (json_format.ParseError, ValueError) as error:
        raise InvalidRequest(" ".join(str(error).split())) from None


def _renewal(child: _Handle | Token | str, ttl: float | str) -> dict[str, Any]:
    try:
        seconds = units.duration(ttl)
    except ValueError as error:
        raise InvalidRequest(f"ttl: {error}") from None
    token = child.token if isinstance(child, _Handle) else child
    text = token.reveal() if isinstance(token, Token) else token.strip()
    return {"token" if text.startswith(PREFIX) else "id": text, "ttl_seconds": seconds}


def _as_token(token: Token | str | None) -> Token:
    if token is None:
        token = os.environ.get("OXIOS_TOKEN")
    if not token:
        raise InvalidToken(
            "no token was given", remedy="set OXIOS_TOKEN to the output of: oxios token mint"
        )
    return token if isinstance(token, Token) else Token(token)


def connect(
    address: str | None = None, token: Token | str | None = None, **connection: Unpack[Connection]
) -> Kernel:
    """A handle on a running kernel. The defaults are OXIOS_ADDRESS and OXIOS_TOKEN.

    For a tls:// address, `ca` is the file of the authority to trust (OXIOS_TLS_CA), `cert` and
    `key` are the client's own (OXIOS_TLS_CERT, OXIOS_TLS_KEY), and `server_name` is the name to
    expect, if not the address's (OXIOS_TLS_NAME). Over TCP, the kernel is pinged after `keepalive`
    seconds of silence (OXIOS_KEEPALIVE).
    """
    address, token = addressing.resolve(address), _as_token(token)
    kernel = Kernel(Transport(open_channel(address, **connection), address, token))
    kernel._owns_channel = True
    return kernel


def connect_owner(home: StrPath | None = None) -> Kernel:
    """A handle with the owner's credential, on the kernel that serves a home on this machine.

    The default is OXIOS_HOME. From elsewhere, give `connect` the text of that home's owner.token.
    """
    folder = addressing.home(home)
    address = addressing.resolve(f"unix:{folder}/kernel.sock" if home else None)
    if addressing.is_tls(address):
        # Another host must not be handed the credential of this one's home.
        raise InvalidToken(f"no token was given for {address}", remedy="use oxios.connect")
    try:
        with open(f"{folder}/owner.token") as file:
            return connect(address, file.read())
    except OSError as error:
        raise InvalidToken(
            f"{folder}/owner.token cannot be read: {error.strerror}", remedy="run: oxios serve"
        ) from None


def connect_async(
    address: str | None = None, token: Token | str | None = None, **connection: Unpack[Connection]
) -> AsyncKernel:
    """`connect` for asyncio. Call it inside the event loop."""
    address, token = addressing.resolve(address), _as_token(token)
    channel = open_channel(address, grpc.aio, **connection)
    kernel = AsyncKernel(AsyncTransport(channel, address, token))
    kernel._owns_channel = True
    return kernel


def local(
    policy: StrPath = "worker",
    *,
    home: StrPath | None = None,
    unmask: Iterable[str] = (),
    auto_toolchains: bool = True,
    caches: bool = True,
    **terms: Unpack[MintTerms],
) -> Kernel:
    """Starts a kernel of its own, and a handle with a new token for `policy` plus `terms`.

    The workspace defaults to the current folder. The programs on PATH are granted read-only, and
    package managers' caches with writes thrown away, unless those two flags say otherwise.
    """
    embedded = EmbeddedKernel(
        {"policy": policy, "home": home, "unmask": as_list(unmask)},
        {**terms, "auto_toolchains": auto_toolchains, "caches": caches},
    )
    kernel = connect(embedded.address, embedded.token)
    kernel._embedded = embedded
    return kernel


def local_async(
    policy: StrPath = "worker",
    *,
    home: StrPath | None = None,
    unmask: Iterable[str] = (),
    auto_toolchains: bool = True,
    caches: bool = True,
    **terms: Unpack[MintTerms],
) -> AsyncKernel:
    """`local` for asyncio. It blocks while the kernel starts."""
    embedded = EmbeddedKernel(
        {"policy": policy, "home": home, "unmask": as_list(unmask)},
        {**terms, "auto_toolchains": auto_toolchains, "caches": caches},
    )
    kernel = connect_async(embedded.address, embedded.token)
    kernel._embedded = embedded
    return kernel
