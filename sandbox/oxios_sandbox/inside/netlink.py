"""Requests to Linux's routing and to nftables, as `ip` and `nft` would send them."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Sequence

NETFILTER = 12
CREATE, APPEND = 0x400, 0x800
_REQUEST, _NESTED = 1, 0x8000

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
