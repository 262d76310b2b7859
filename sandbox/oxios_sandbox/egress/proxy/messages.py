"""HTTP/1.1 messages: reading and writing them on a stream, and where a request is going."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from http import HTTPStatus

import h11

from oxios_sandbox.egress.addresses import split_authority
from oxios_sandbox.egress.proxy.streams import Stream
from oxios_sandbox.egress.rules import Failure

Headers = list[tuple[bytes, bytes]]
Head = h11.Request | h11.Response | h11.InformationalResponse

_URL = re.compile(rb"(https?)://([^/?#]*)([^#]*)", re.IGNORECASE)
_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_FRAMING = {b"content-length", b"transfer-encoding"}
_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"upgrade",
}


class Peer:
    """One side of an HTTP connection."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT | h11.SERVER], limit: int) -> None:
        self.stream = stream
        self.state = h11.Connection(role, max_incomplete_event_size=limit)
        self.trailers: Headers = []

    async def receive(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.stream.read())
        return event

    async def body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)
        if not isinstance(event, h11.EndOfMessage):
            raise ConnectionError("the message ended early")
        self.trailers = event.headers.raw_items()

    async def send(self, event: h11.Event) -> None:
        await self.stream.write(self.state.send(event) or b"")

    def next_cycle(self) -> bool:
        """Gets ready for another request, if this connection can carry one."""
        if self.state.our_state is h11.DONE and self.state.their_state is h11.DONE:
            self.state.start_next_cycle()
            return True
        return False

    def detach(self) -> Stream:
        """The stream, for the protocol that takes over from HTTP."""
        self.stream.unread(self.state.trailing_data[0])
        return self.stream


@dataclass(frozen=True)
class Target:
    host: str
    port: int
    tls: bool


def parse_authority(text: bytes) -> tuple[str, int | None]:
    try:
        return split_authority(text.decode("ascii"))
    except ValueError:
        raise Failure(400, "the request does not name a valid host and port") from None


def parse_url(url: bytes) -> tuple[Target, bytes, bytes]:
    """Where an absolute URL leads, its authority as written, and its path and query."""
    match = _URL.fullmatch(url)
    if not match:
        raise Failure(400, "this is a proxy: send CONNECT, or a whole http or https URL")
    host, port = parse_authority(match[2])
    tls = match[1].lower() == b"https"
    path = match[3] if match[3].startswith(b"/") else b"/" + match[3]
    return Target(host, port or (443 if tls else 80), tls), match[2], path


def tokens(head: Head, name: bytes) -> list[bytes]:
    """The items of a comma-separated header, in lower case."""
    values = b",".join(value for key, value in head.headers if key == name)
    return [token for item in values.lower().split(b",") if (token := item.strip())]


def has_body(request: h11.Request) -> bool:
    lengths = tokens(request, b"content-length")
    return bool(tokens(request, b"transfer-encoding")) or any(map(int, lengths))


def accepts_websocket(request: h11.Request, reply: Head) -> bool:
    """Status 101 alone could come from a server that goes on reading requests."""
    key = dict(request.headers).get(b"sec-websocket-key", b"")
    proof = base64.b64encode(hashlib.sha1(key + _WEBSOCKET_GUID, usedforsecurity=False).digest())
    return bool(key) and dict(reply.headers).get(b"sec-websocket-accept") == proof


def without(headers: Headers, *names: bytes) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def end_to_end(head: Head, *, upgrade: bool) -> Headers:
    """The headers to pass on."""
    dropped = _HOP_BY_HOP | (set(tokens(head, b"connection")) - _FRAMING)
    if tokens(head, b"transfer-encoding"):
        # With both, the next reader might find a different end to the message than we did.
        dropped.add(b"content-length")
    if not upgrade:
        return without(head.headers.raw_items(), *dropped)
    kept = without(head.headers.raw_items(), *dropped - {b"upgrade"})
    return [*kept, (b"Connection", b"Upgrade")]


def error_reply(failure: Failure) -> bytes:
    body = f"oxios: {failure}\n".encode()
    head = (
        f"HTTP/1.1 {failure.status} {HTTPStatus(failure.status).phrase}\r\n"
        "Content-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + body
