"""Ports on this machine's loopback, for the kernel that publishes and the client that forwards."""

from __future__ import annotations

import errno
import os
import socket
import struct
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from oxios._shared.scopes import normal_ports
from oxios.errors import Conflict, InvalidRequest

MAX_PORTS = 64
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_TRIES = 8


def port_map(texts: Iterable[str]) -> dict[int, int]:
    """From each HOST_PORT:PORT, the guest's port by the host's."""
    ports: dict[int, int] = {}
    for text in texts:
        try:
            outside, inside = map(int, normal_ports(text).split(":"))
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        if ports.setdefault(outside, inside) != inside:
            raise InvalidRequest(
                f"port {outside} cannot lead to both {ports[outside]} and {inside}"
            )
        if len(ports) > MAX_PORTS:
            raise InvalidRequest(f"a sandbox can show at most {MAX_PORTS} ports")
    return ports


def check_port(port: int) -> int:
    if not (isinstance(port, int) and 0 < port < 65536):
        raise InvalidRequest(f"{port!r} is not a port: one is a number from 1 to 65535")
    return port


def reset_on_close(sock: socket.socket, *, reset: bool = True) -> None:
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


def listen_on_loopback(port: int) -> list[socket.socket]:
    """On 127.0.0.1 and ::1, so that `localhost` cannot lead to another program. 0 is any port.

    The sockets do not block.
    """
    if port != 0:
        check_port(port)
    for _ in range(1 if port else _TRIES):
        try:
            return _listen(port)
        except OSError as error:
            code = error.errno or errno.EIO
    if code == errno.EADDRINUSE:
        raise Conflict(
            f"port {port} is already in use on the host",
            remedy="stop what listens there, or choose another HOST_PORT",
            errno="EADDRINUSE",
        )
    remedy = "choose a HOST_PORT above 1023" if code == errno.EACCES else ""
    raise InvalidRequest(f"cannot listen on port {port}: {os.strerror(code)}", remedy=remedy)


def _listen(port: int) -> list[socket.socket]:
    with ExitStack() as failing:
        both = [failing.enter_context(socket.create_server(("127.0.0.1", port)))]
        try:
            same = ("::1", both[0].getsockname()[1])
            both.append(socket.create_server(same, family=socket.AF_INET6))
        except OSError as error:
            if error.errno not in _NO_IPV6:
                raise
        failing.pop_all()
    for listener in both:
        listener.setblocking(False)
    return both
