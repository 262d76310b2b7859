"""The gRPC server's options and ports."""

from __future__ import annotations

import os
import socket
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from oxios._shared import addressing
from oxios._shared.channel import keepalive_options
from oxios._shared.token import MAX_LENGTH
from oxios._shared.transport import MAX_MESSAGE_BYTES
from oxios.errors import Conflict, InvalidRequest
from oxios_server.core.home import HomeFull, has_room

if TYPE_CHECKING:
    from oxios_server.ops.certificates import Certificates


def options(addresses: Iterable[str], keepalive: float) -> list[tuple[str, Any]]:
    over_tcp = not all(map(addressing.socket_path, addresses))
    return [
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.max_metadata_size", 2 * MAX_LENGTH),
        ("grpc.absolute_max_metadata_size", 4 * MAX_LENGTH),
        # Or a second kernel could bind the same port and take half the calls.
        ("grpc.so_reuseport", 0),
        ("grpc.enable_channelz", 0),
        ("grpc.server_handshake_timeout_ms", 20_000),
        # Clients may ping once a second. gRPC's own bound is five minutes.
        ("grpc.http2.min_ping_interval_without_data_ms", 500),
        # On a Unix socket a client that has died is noticed anyway.
        *(keepalive_options(keepalive) if over_tcp else ()),
    ]


def listen(server: grpc.Server, address: str, tls: Certificates | None = None) -> str:
    """Returns the address with its real port. Resolving it refuses plain TCP off loopback."""
    address = addressing.resolve(address)
    path, target = addressing.socket_path(address), addressing.target(address)
    if path:
        _check_free(path)
    try:
        if not addressing.is_tls(address):
            port = server.add_insecure_port(target)
        elif tls:
            port = server.add_secure_port(target, tls.credentials())
        else:
            raise no_certificate(address)
    except RuntimeError:
        if path and not has_room(Path(path).parent):
            raise HomeFull(path) from None
        raise InvalidRequest(f"cannot listen on {address}: it is in use, or not ours") from None
    if path:
        os.chmod(path, 0o600)
    return address if path else f"{address.rpartition(':')[0]}:{port}"


def no_certificate(address: str) -> InvalidRequest:
    return InvalidRequest(
        f"cannot listen on {address} without a certificate",
        remedy="name one in the configuration's [tls] table",
    )


def _check_free(path: str) -> None:
    """gRPC would replace the socket of a live kernel without a word."""
    if not os.path.isdir(os.path.dirname(path)):
        raise InvalidRequest(f"cannot listen on {path}: its folder does not exist")
    with suppress(FileNotFoundError, ConnectionRefusedError):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise InvalidRequest(f"cannot listen on {path}: it is not a socket")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(path)
        raise Conflict(f"a kernel is already serving at {path}")
