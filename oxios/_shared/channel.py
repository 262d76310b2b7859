"""Opens the gRPC channel to an address."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypedDict, Unpack

import grpc

from oxios._shared import addressing, tls_settings, units
from oxios._shared.scopes import one_of
from oxios._shared.terms import StrPath
from oxios._shared.transport import CHANNEL_OPTIONS, close_channel
from oxios.errors import InvalidRequest

KEEPALIVE_SECONDS = 30


class Connection(TypedDict, total=False):
    """The keyword arguments of `connect`. Each has a variable as its default."""

    ca: StrPath | None
    cert: StrPath | None
    key: StrPath | None
    server_name: str | None
    keepalive: float | str | None


def keepalive_seconds(value: float | str) -> float:
    """Raises ValueError."""
    if not 1 <= (seconds := units.duration(value)) <= 86_400:
        raise ValueError("it must be from 1 s to a day")
    return seconds


def keepalive_options(seconds: float) -> list[tuple[str, Any]]:
    """For either side: ping after this much silence, and give the answer as long again."""
    milliseconds = int(seconds * 1000)
    return [
        ("grpc.keepalive_time_ms", milliseconds),
        ("grpc.keepalive_timeout_ms", milliseconds),
        ("grpc.http2.ping_timeout_ms", milliseconds),
        # So that a dead connection is found before a command is sent into it.
        ("grpc.keepalive_permit_without_calls", 1),
        # A command may be silent for hours.
        ("grpc.http2.max_pings_without_data", 0),
    ]


def open_channel(address: str, flavour: Any = grpc, /, **given: Unpack[Connection]) -> Any:
    """`address` has been through `resolve`, and `flavour` is grpc or grpc.aio."""
    options: list[tuple[str, Any]] = [*CHANNEL_OPTIONS]
    try:
        named = {one_of(name, Connection.__annotations__, "argument") for name in given}
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    # On a Unix socket the operating system says when the other side has gone.
    if not addressing.socket_path(address):
        asked = given.get("keepalive") or os.environ.get("OXIOS_KEEPALIVE") or KEEPALIVE_SECONDS
        try:
            options += keepalive_options(keepalive_seconds(asked))
        except ValueError as error:
            raise InvalidRequest(f"keepalive: {error}") from None
    if not addressing.is_tls(address):
        if any(given.get(name) for name in named - {"keepalive"}):
            raise InvalidRequest(f"{address} has no TLS, so it takes no certificate: use tls://")
        return flavour.insecure_channel(addressing.target(address), options)
    credentials, name = tls_settings.credentials(given)
    if name:
        options.append(("grpc.ssl_target_name_override", name))
    return flavour.secure_channel(f"dns:///{addressing.target(address)}", credentials, options)


@asynccontextmanager
async def shared_channel(address: str) -> AsyncIterator[Any]:
    """For the transports of a server's requests, whose tasks may outlast the block."""
    channel = open_channel(address, grpc.aio)
    try:
        yield channel
    finally:
        await close_channel(channel)
