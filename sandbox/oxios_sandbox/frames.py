"""How a worker's messages travel: two texts in each direction, each after its length.

A Wasm guest's call is a tool's name and its arguments. A reply is `ok` or `err`, and its body.
"""

from __future__ import annotations

import socket
import struct

from oxios_sandbox.wire import exactly

MAX_CALL_BYTES = 8 << 20
_LENGTHS = struct.Struct("<II")


def send(channel: socket.socket, head: bytes, body: bytes) -> None:
    channel.sendall(_LENGTHS.pack(len(head), len(body)) + head + body, socket.MSG_NOSIGNAL)


def receive(channel: socket.socket, limit: int) -> tuple[bytes, bytes]:
    """Raises ConnectionError at the end, and for a message of more than `limit` bytes."""
    head, body = _LENGTHS.unpack(exactly(channel, _LENGTHS.size))
    if head + body > limit:
        raise ConnectionError("the message is too large")
    data = exactly(channel, head + body)
    return data[:head], data[head:]
