"""Asking a SOCKS5 proxy for a tunnel: RFC 1928, with the password of RFC 1929."""

from __future__ import annotations

import socket

from oxios_sandbox.egress.addresses import literal

_OPEN, _PASSWORD = 0, 2
_IPV4, _NAME, _IPV6 = 1, 3, 4
_NOT_ALLOWED = 2


def ask_for_tunnel(sock: socket.socket, host: str, port: int, login: tuple[bytes, ...]) -> int:
    """The status that an HTTP proxy would have answered. Raises OSError."""
    methods = (_OPEN, _PASSWORD) if login else (_OPEN,)
    sock.sendall(bytes([5, len(methods), *methods]))
    version, method = _read(sock, 2)
    if version != 5:
        raise ConnectionError
    if method not in methods:
        return 407
    if method == _PASSWORD:
        sock.sendall(b"\1" + b"".join(map(_counted, login)))
        if _read(sock, 2)[1]:
            return 407
    if address := literal(host):
        where = bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed
    else:
        where = bytes([_NAME]) + _counted(host.encode())
    sock.sendall(b"\5\1\0" + where + port.to_bytes(2))
    _, failure, _, kind = _read(sock, 4)
    if failure:
        return 403 if failure == _NOT_ALLOWED else 502
    _read(sock, ({_IPV4: 4, _IPV6: 16}.get(kind) or _read(sock, 1)[0]) + 2)
    return 200


def _counted(data: bytes) -> bytes:
    return bytes([len(data)]) + data


def _read(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := sock.recv(size - len(data))):
            raise ConnectionError
        data += more
    return data
