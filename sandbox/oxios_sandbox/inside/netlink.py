"""Requests to Linux's routing, sockets and nftables, as `ip`, `ss` and `nft` would send them."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator, Sequence

NETFILTER = 12
CREATE, APPEND = 0x400, 0x800
_REQUEST, _DUMP, _NESTED = 1, 0x300, 0x8000
_ERROR, _DONE = 2, 3

# Attributes by number. A number is sent in network order, as nftables wants it.
Attributes = Sequence[tuple[int, "bytes | str | int | Attributes"]]


def message(kind: int, flags: int, head: bytes, attributes: Attributes = ()) -> bytes:
    body = head + _packed(attributes)
    return struct.pack("IHHII", 16 + len(body), kind, _REQUEST | flags, 0, 0) + body


def _packed(attributes: Attributes) -> bytes:
    packed = b""
    for number, value in attributes:
        if isinstance(value, int):
            data, flag = value.to_bytes(4), 0
        elif isinstance(value, str):
            data, flag = value.encode() + b"\0", 0
        elif isinstance(value, bytes):
            data, flag = value, 0
        else:
            data, flag = _packed(value), _NESTED
        packed += struct.pack("HH", 4 + len(data), number | flag) + data + bytes(-len(data) % 4)
    return packed


def ask(channel: socket.socket, messages: Sequence[bytes]) -> None:
    """Raises the first error. Linux has carried the messages out by the time they are sent."""
    channel.send(b"".join(messages))
    try:
        reply = channel.recv(1 << 16, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return
    code = -int(struct.unpack_from("i", reply, 16)[0])
    raise OSError(code, os.strerror(code))


def dump(channel: socket.socket, kind: int, query: bytes) -> Iterator[bytes]:
    """The body of each answer. Raises Linux's error."""
    channel.send(message(kind, _DUMP, query))
    while True:
        reply, at = channel.recv(1 << 16), 0
        while at < len(reply):
            size, kind, code = struct.unpack_from("IH10xi", reply, at)
            if kind in (_ERROR, _DONE):
                if code:
                    raise OSError(-code, os.strerror(-code))
                return
            yield reply[at + 16 : at + size]
            at += size + -size % 4
