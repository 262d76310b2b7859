"""Bounded requests, and streamed replies that always clean up."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from oxios._e2b import limits
from oxios._e2b.failures import Failure

Json = dict[str, Any]


class Body(BaseModel):
    """A field that is not known might restrict, so it is refused."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, populate_by_name=True)


B = TypeVar("B", bound=Body)


async def chunks(request: Request) -> AsyncIterator[bytes]:
    stream = request.stream()
    while True:
        try:
            async with asyncio.timeout(limits.STALL_SECONDS):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise Failure(408, f"the request sent nothing for {limits.STALL_SECONDS} s") from None
        if chunk is None:
            return
        yield chunk


async def skip_body(request: Request) -> None:
    """Before a refusal. The SDK can lose a reply that comes while it is still sending."""
    # A RuntimeError says that all of it has been read.
    with suppress(TimeoutError, RuntimeError):
        async with asyncio.timeout(limits.REFUSAL_SECONDS):
            async for _ in request.stream():
                pass


def check_size(size: int) -> None:
    if size > limits.MESSAGE_BYTES:
        raise Failure(413, f"a message can have at most {limits.MESSAGE_BYTES >> 20} MiB")


async def parsed(request: Request, kind: type[B]) -> B:
    data = bytearray()
    async for chunk in chunks(request):
        data += chunk
        check_size(len(data))
    return validated(data or bytearray(b"{}"), kind)


def validated(data: bytearray, kind: type[B]) -> B:
    """Values are counted first, since each takes far more time and memory than its text."""
    most = limits.MESSAGE_VALUES
    # Every other piece lies outside the strings.
    pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * most)
    marks = sum(piece.count(mark) for piece in pieces[::2] for mark in b",[{")
    if marks > most or len(pieces) > 4 * most:
        raise Failure(413, f"a message can have at most {most} values")
    return kind.model_validate_json(data)


def number(text: str | None, what: str) -> int:
    """0 if it is not given."""
    if text and not (text.isascii() and text.isdecimal() and len(text) <= 15):
        raise Failure(400, f"{what} must be a whole number")
    return int(text or 0)


def encoded(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encoded(value), status, headers, "application/json")


def moment(seconds: float) -> str:
    try:
        when = datetime.fromtimestamp(seconds, UTC)
    except (ValueError, OverflowError, OSError):
        # A guest can give a file any time.
        when = datetime.fromtimestamp(0, UTC)
    return when.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Streamed(Response):
    """If `parts` raises, the connection breaks, so that no client takes a part for the whole."""

    def __init__(
        self, parts: AsyncGenerator[bytes], kind: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self._parts, self.media_type = parts, kind
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._parts):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for part in self._parts:
                await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body"})
