"""`oxios e2b`: serves E2B's protocol."""

from __future__ import annotations

import argparse
import importlib.util
import os
import resource
import signal
import socket
import ssl
import sys
from typing import TYPE_CHECKING

from oxios import InvalidRequest, Token
from oxios._shared import addressing
from oxios._shared.extras import how_to_install
from oxios_server.cli import detached, sessions

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "e2b",
        help="serve E2B's protocol, for its SDKs",
        description="Serves E2B's protocol. Each request's API key is an oxios token.",
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--port", type=int, help="the port to serve on (0: any)")
    what.add_argument(
        "--hex-key",
        action="store_true",
        help="print the token on standard input as e2b_ and hexadecimal, for older SDKs",
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to serve on; off loopback it needs TLS"
    )
    parser.add_argument("--tls-cert", metavar="FILE", help="serve TLS, with this certificate")
    parser.add_argument("--tls-key", metavar="FILE", help="the certificate's key")
    parser.set_defaults(handler=_dispatch)


def _dispatch(arguments: argparse.Namespace) -> None:
    if arguments.hex_key:
        from oxios._e2b.keys import as_hex

        print(as_hex(Token(sys.stdin.readline())))
        return
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn", "python_multipart"))):
        raise InvalidRequest("oxios e2b needs the extra e2b", remedy=how_to_install("e2b"))
    if not 0 <= arguments.port < 1 << 16:
        raise InvalidRequest("a port is 1 to 65535, or 0 for any")
    host, tls = arguments.host.strip("[]"), _tls(arguments)
    if not (tls or addressing.is_loopback(host)):
        raise InvalidRequest(
            f"{host} is not loopback, and API keys must not cross a network in clear",
            remedy="give --tls-cert and --tls-key",
        )
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    # In this order, so that the kernel's process does not inherit the listener.
    with (
        detached.entered(sessions.kernel_address) as address,
        _listen(host, arguments.port) as listener,
    ):
        import asyncio

        from oxios._e2b.serving import serve

        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        # Uvicorn raises the signal again once it has stopped, and the kernel must still close.
        signal.signal(signal.SIGTERM, lambda *_: None)
        name = f"[{host}]" if ":" in host else host
        url = f"{'https' if tls else 'http'}://{name}:{listener.getsockname()[1]}"
        print(f"serving E2B's protocol at {url}", file=sys.stderr)
        print(
            "set E2B_API_URL and E2B_SANDBOX_URL to that, and E2B_API_KEY to a token",
            file=sys.stderr,
        )
        asyncio.run(serve(address, listener, tls))


def _tls(arguments: argparse.Namespace) -> tuple[str, str] | None:
    files = (arguments.tls_cert, arguments.tls_key)
    if not any(files):
        return None
    if not all(files):
        raise InvalidRequest("TLS needs both --tls-cert and --tls-key")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*files, password="")
    except OSError as error:
        raise InvalidRequest(f"cannot use {files[0]} with {files[1]}: {error}") from None
    return files


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InvalidRequest(f"cannot listen on {host}:{port}: {cause}") from None
    # Each connection inherits it. Without it, a reply's second part waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
