"""The Connect protocol with JSON, which carries a sandbox's process and file calls."""

from __future__ import annotations

import asyncio
import base64
import struct
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response

from oxios._e2b import http
from oxios._e2b.failures import Failure
from oxios._e2b.http import Body, Json, Streamed
from oxios._e2b.sessions import Actor

B = TypeVar("B", bound=Body)
Handler = Callable[[Actor, Request], Awaitable[Response]]

_STREAM = "application/connect+json"
_HEAD = struct.Struct(">BI")
_LAST = 2
_PING_SECONDS = 50


def _framed(message: Json, flags: int = 0) -> bytes:
    data = http.encoded(message)
    return _HEAD.pack(flags, len(data)) + data


def _error(failure: Failure) -> Json:
    return {"code": failure.code, "message": failure.message}


def refusal(request: Request, failure: Failure) -> Response:
    if request.headers.get("content-type", "").startswith(_STREAM):
        return Response(_framed({"error": _error(failure)}, _LAST), media_type=_STREAM)
    return http.reply(_error(failure), failure.status)


def user_of(request: Request) -> str:
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(text).decode().partition(":")[0] if scheme == "Basic" else ""
    except ValueError:
        raise Failure(401, "the Authorization header names no user") from None


def timeout_of(request: Request) -> float:
    """0 is none."""
    return http.number(request.headers.get("connect-timeout-ms"), "Connect-Timeout-Ms") / 1000


def timed_out() -> Failure:
    return Failure(504, "the deadline has passed")


async def messages(request: Request, kind: type[B]) -> AsyncGenerator[B]:
    data = bytearray()
    async for chunk in http.chunks(request):
        data += chunk
        while len(data) >= _HEAD.size:
            flags, size = _HEAD.unpack_from(data)
            if flags:
                raise Failure(400, "a message must be plain JSON, and not compressed")
            http.check_size(size)
            if len(data) < (end := _HEAD.size + size):
                break
            yield http.validated(data[_HEAD.size : end], kind)
            del data[:end]
    if data:
        raise Failure(400, "the request ends inside a message")


def unary(kind: type[B], work: Callable[[Actor, B], Awaitable[Json]]) -> Handler:
    async def handle(actor: Actor, request: Request) -> Response:
        return http.reply(await work(actor, await http.parsed(request, kind)))

    return handle


def client_stream(
    kind: type[B], work: Callable[[Actor, AsyncIterator[B]], Awaitable[None]]
) -> Handler:
    async def handle(actor: Actor, request: Request) -> Response:
        await work(actor, messages(request, kind))
        return Response(_framed({}) + _framed({}, _LAST), media_type=_STREAM)

    return handle


def server_stream(
    kind: type[B], work: Callable[[Actor, B, float], AsyncGenerator[Json]], ping: Json
) -> Handler:
    """`work` is told the call's timeout."""

    async def handle(actor: Actor, request: Request) -> Response:
        async with aclosing(messages(request, kind)) as sent:
            if (asked := await anext(sent, None)) is None:
                raise Failure(400, "the request has no message")
        seconds = timeout_of(request)
        return Streamed(_frames(actor, work(actor, asked, seconds), seconds, ping), _STREAM)

    return handle


async def _frames(
    actor: Actor, events: AsyncGenerator[Json], seconds: float, ping: Json
) -> AsyncGenerator[bytes]:
    now = asyncio.get_running_loop().time
    end, last = now() + (seconds or float("inf")), {}
    coming = asyncio.ensure_future(anext(events, None))
    try:
        while now() < end:
            await asyncio.wait([coming], timeout=min(_PING_SECONDS, end - now()))
            if not coming.done():
                yield _framed(ping)
            elif (event := coming.result()) is None:
                break
            else:
                coming = asyncio.ensure_future(anext(events, None))
                yield _framed(event)
        else:
            raise timed_out()
    except Exception as error:
        last = {"error": _error(await actor.session.explained(error))}
    finally:
        coming.cancel()
        await asyncio.gather(coming, return_exceptions=True)
        await events.aclose()
    yield _framed(last, _LAST)
