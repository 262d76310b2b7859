"""One plain HTTP request through an operator's proxy that gives no tunnel to its port.

On a connection to that proxy, any host could be asked for. So the kernel keeps the connection and
the credentials. The helper sends it one request in a single, strict spelling, and the kernel writes
the URL and the framing. Bodies and the reply pass unparsed.
"""

from __future__ import annotations

import re
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase

from oxios_sandbox.egress.addresses import join_authority
from oxios_sandbox.egress.rules import Caps
from oxios_sandbox.egress.scrub import Scrubber

# A proxy answers these itself, and may quote the credentials.
NOT_FORWARDED = (b"CONNECT", b"TRACE", b"TRACK")
_PIECE = 64 << 10
_TOKEN = rb"([-!#$%&'*+.^_`|~0-9A-Za-z]+)"
_REQUEST_LINE = re.compile(_TOKEN + rb" (/[!-~]*) HTTP/1\.1\r\n")
_HEADER = re.compile(_TOKEN + rb": ([^\0\r\n]*)\r\n")
_CHUNK = re.compile(rb"([0-9a-f]{1,8})\r\n")
_LENGTH = re.compile(rb"content-length:([0-9]{1,18})")
_FRAMING = (b"content-length", b"transfer-encoding")
_OURS = (b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"upgrade")
# They could disguise the credentials, in an error page that quotes the request.
_DISGUISING = (b"accept-encoding", b"range", b"if-range", b"request-range")


def relay(
    helper: socket.socket, proxy: socket.socket, to: tuple[str, int], authorization: str
) -> None:
    """Returns once the proxy or the helper has hung up."""
    proxy.settimeout(None)
    sending = threading.Thread(
        target=_send, args=(helper, proxy, to, authorization), name="oxios-forward", daemon=True
    )
    sending.start()
    scrubber = Scrubber.blanking([authorization.removeprefix("Basic ").rstrip("=")])
    waiting = select.poll()
    waiting.register(helper, select.POLLHUP)
    waiting.register(proxy, select.POLLIN)
    with suppress(OSError):
        while helper.fileno() not in dict(waiting.poll()):
            if not (data := proxy.recv(_PIECE)):
                helper.sendall(scrubber.flush())
                break
            helper.sendall(scrubber.feed(data))
    _hang_up(helper, proxy)
    sending.join()


def _hang_up(*sockets: socket.socket) -> None:
    for sock in sockets:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)


def _send(
    helper: socket.socket, proxy: socket.socket, to: tuple[str, int], authorization: str
) -> None:
    try:
        # A proxy that stops reading may still have answered.
        with suppress(OSError), helper.makefile("rb") as source:
            for piece in request_for(source, to, authorization):
                proxy.sendall(piece)
            # Tell a slow server when the guest stops waiting for it. Nothing more is sent.
            source.read(1)
            proxy.shutdown(socket.SHUT_WR)
    except ValueError:
        _hang_up(helper, proxy)


def request_for(source: BufferedIOBase, to: tuple[str, int], authorization: str) -> Iterator[bytes]:
    """What to send the proxy. Raises ValueError where `source` is not as a helper must write it."""
    method, path = _parts(_REQUEST_LINE, source.readline(Caps.header_bytes))
    if method.upper() in NOT_FORWARDED:
        raise ValueError
    authority = join_authority(*to).removesuffix(":80").encode()
    head = bytearray(b"%s http://%s%s HTTP/1.1\r\n" % (method, authority, path))
    head += b"Host: %s\r\nConnection: close\r\n" % authority
    if authorization:
        head += b"Proxy-Authorization: %s\r\n" % authorization.encode()
        head += b"Accept-Encoding: identity\r\n"
    dropped, framing = (*_OURS, *(_DISGUISING if authorization else ())), b""
    while (line := source.readline(Caps.header_bytes)) != b"\r\n":
        name, value = map(bytes.lower, _parts(_HEADER, line))
        if name in _FRAMING:
            framing += name + b":" + value
        if name not in dropped:
            head += line
        if len(head) + len(framing) > 2 * Caps.header_bytes:
            raise ValueError
    if framing == b"transfer-encoding:chunked":
        body = _chunks(source)
    else:
        body = _exactly(source, int(_parts(_LENGTH, framing)[0]) if framing else 0)
    yield bytes(head + b"\r\n")
    yield from body


def _parts(pattern: re.Pattern[bytes], line: bytes) -> tuple[bytes, ...]:
    if not (match := pattern.fullmatch(line)):
        raise ValueError
    return match.groups()


def _exactly(source: BufferedIOBase, size: int) -> Iterator[bytes]:
    while size:
        if not (data := source.read1(min(size, _PIECE))):
            raise ValueError
        size -= len(data)
        yield data


def _chunks(source: BufferedIOBase) -> Iterator[bytes]:
    size = None
    while size != 0:
        size = int(_parts(_CHUNK, source.readline(16))[0], 16)
        yield b"%x\r\n" % size
        yield from _exactly(source, size)
        if source.read(2) != b"\r\n":
            raise ValueError
        yield b"\r\n"
