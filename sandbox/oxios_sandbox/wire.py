"""Messages between the kernel, the launcher and a sandbox, with descriptors.

Requests go towards the guest, from a side that is trusted more, and are marshalled, which keeps
bytes and tuples. Replies are JSON, which is safe to read from anyone.
"""

from __future__ import annotations

import fcntl
import json
import marshal
import os
import select
import socket
import struct
import termios
from collections.abc import Iterable, Sequence
from typing import Any

Message = dict[str, Any]
# The most that Linux passes in one message.
MAX_FDS = 253
MAX_BYTES = 64 << 20
_FDS_SPACE = socket.CMSG_SPACE(MAX_FDS * 4)


def send_request(channel: socket.socket, message: Message, fds: Sequence[int] = ()) -> None:
    _send(channel, marshal.dumps(message), fds)


def receive_request(channel: socket.socket) -> tuple[Message | None, list[int]]:
    """None when the other side is gone."""
    body, fds = _receive(channel)
    return marshal.loads(body) if body else None, fds


def send_reply(channel: socket.socket, message: Message, fds: Sequence[int] = ()) -> None:
    _send(channel, json.dumps(message).encode(), fds)


def receive_reply(channel: socket.socket) -> tuple[Message | None, list[int]]:
    """None when the other side is gone."""
    body, fds = _receive(channel)
    return json.loads(body) if body else None, fds


def receive_untrusted(channel: socket.socket, limit: int) -> Any:
    """A reply, whose descriptors Linux drops. Raises ValueError, or ConnectionError at the end."""
    if (size := int.from_bytes(exactly(channel, 4), "little")) > limit:
        raise ValueError(f"a message is over {limit} bytes")
    try:
        return json.loads(exactly(channel, size))
    except (ValueError, RecursionError):
        raise ValueError("a message is not JSON") from None


def exactly(channel: socket.socket, size: int) -> bytes:
    """Raises ConnectionError if the stream ends first."""
    data = bytearray()
    while len(data) < size:
        if not (part := channel.recv(min(size - len(data), 1 << 18))):
            raise ConnectionError("the other side has gone")
        data += part
    return bytes(data)


# Not socket.send_fds and recv_fds, which ignore their flags.
def _send(channel: socket.socket, body: bytes, fds: Sequence[int]) -> None:
    data = len(body).to_bytes(4, "little") + body
    rights = (
        [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))] if fds else []
    )
    sent = channel.sendmsg([data], rights, socket.MSG_NOSIGNAL)
    if sent < len(data):
        channel.sendall(data[sent:], socket.MSG_NOSIGNAL)


def _receive(channel: socket.socket) -> tuple[bytes, list[int]]:
    fds: list[int] = []
    try:
        head, extra, _, _ = channel.recvmsg(4, _FDS_SPACE, socket.MSG_CMSG_CLOEXEC)
        for _, _, data in extra:
            fds += struct.unpack(f"{len(data) // 4}i", data)
        if 0 < (size := int.from_bytes(head, "little")) <= MAX_BYTES:
            return exactly(channel, size), fds
    except ConnectionError:
        pass
    close_all(fds)
    return b"", []


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)


def readable(fd: int, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))


def unread_bytes(fd: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0])
