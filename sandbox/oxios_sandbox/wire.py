"""Messages between the kernel, the launcher and a sandbox: JSON objects, with descriptors."""

from __future__ import annotations

import json
import os
import socket
import struct
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]
# The most that Linux passes in one message.
MAX_FDS = 253
_MAX_BYTES = 64 << 20
_FDS_SPACE = socket.CMSG_SPACE(MAX_FDS * 4)


def send(channel: socket.socket, message: Message, fds: Sequence[int] = ()) -> None:
    body = json.dumps(message).encode()
    data = len(body).to_bytes(4, "little") + body
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))]
    sent = channel.sendmsg([data], rights if fds else [], socket.MSG_NOSIGNAL)
    if sent < len(data):
        channel.sendall(data[sent:], socket.MSG_NOSIGNAL)


def receive(channel: socket.socket) -> tuple[Message | None, list[int]]:
    """The next message, or None when the other side is gone."""
    fds: list[int] = []
    try:
        head, extra, _, _ = channel.recvmsg(4, _FDS_SPACE, socket.MSG_CMSG_CLOEXEC)
        for _, _, data in extra:
            fds += struct.unpack(f"{len(data) // 4}i", data)
        size, body = int.from_bytes(head, "little"), b""
        while len(body) < size <= _MAX_BYTES and (part := channel.recv(size - len(body))):
            body += part
        if size and len(body) == size:
            return json.loads(body), fds
    except ConnectionError:
        pass
    close_all(fds)
    return None, []


def close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)
