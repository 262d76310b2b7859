"""`oxios mcp`: serves a token's tools to an MCP host."""

from __future__ import annotations

import argparse
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from oxios import InvalidRequest, Kernel, Token, TokenRevoked
from oxios._shared.token import write_caveat
from oxios_policies.patterns import within
from oxios_server.cli import detached, grants, sessions
from oxios_server.cli.commands import mcp_servers
from oxios_server.domains.exec import MCP_LABEL

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_LINKS = 32


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "mcp",
        help="serve a token's tools over MCP, or configure other MCP servers",
        usage="oxios mcp [--compact] [GRANT | --http PORT] | add | list | remove",
        description="Serves tools over MCP on standard input and output. With OXIOS_TOKEN set, the"
        " grant flags narrow that token; without it, they describe a new one.",
    )
    parser.add_argument(
        "--http",
        metavar="PORT",
        type=int,
        help="serve on 127.0.0.1 instead, with each request's bearer as its token (0: any port)",
    )
    parser.add_argument(
        "--compact",
        action="store_true",
        help="list only the core tools, and two that find and call the rest",
    )
    grants.add_flags(parser)
    parser.set_defaults(handler=_dispatch, action=None)
    mcp_servers.register(parser.add_subparsers(metavar="ACTION", prog="oxios mcp"))


def _dispatch(arguments: argparse.Namespace) -> None:
    has_grant = bool(grants.terms_of(arguments) or arguments.policy or arguments.unmask)
    if arguments.action:
        if has_grant or arguments.compact or arguments.http is not None:
            raise InvalidRequest("an action's flags go after its name")
        arguments.action(arguments)
    elif arguments.http is None:
        _serve_stdio(arguments)
    elif has_grant:
        raise InvalidRequest(
            "--http takes no grant, since each request brings its own token",
            remedy="give those flags to: oxios token mint",
        )
    else:
        _serve_http(arguments.http, arguments.compact)


def _serve_stdio(arguments: argparse.Namespace) -> None:
    if not (arguments.workspace or sessions.has_token()):
        here = os.path.realpath(grants.here())
        # Some hosts start their servers in / or the home folder, which nobody meant to grant.
        if within(os.path.realpath(os.path.expanduser("~")), here):
            raise InvalidRequest(
                f"will not serve all of {here} just for being started there",
                remedy="name the folder with --workspace DIR",
            )
    with ExitStack() as session:
        terms = grants.terms_of(arguments)
        if not sessions.has_token():
            terms = {**terms, "label": ", ".join(filter(None, (terms.get("label"), MCP_LABEL)))}
        kernel = session.enter_context(
            detached.session(partial(sessions.granted, arguments, terms))
        )
        if sessions.has_token():
            kernel = _as_before(kernel, session)
        # A bad token should stop the command, where a host shows why.
        kernel.tools.list()
        import asyncio

        from oxios._bridge.server import serve_stdio

        with _closing_on_signal(session):
            asyncio.run(serve_stdio(kernel.address, kernel.token, compact=arguments.compact))


def _as_before(kernel: Kernel, held: ExitStack) -> Kernel:
    """With the link that the same flags made at the last start, whose stages it then has.

    Bridges that run at once get different links, and so does one with a budget or a time to live.
    """
    given, link = Token(os.environ["OXIOS_TOKEN"]), kernel.token._links[-1]
    if given.id == kernel.token.id or link.HasField("budget") or link.HasField("expires_at"):
        return kernel
    claim = held.enter_context(socket.socket(socket.AF_UNIX))
    for number in range(_LINKS):
        token = Token._wrap(given._macaroon.add(write_caveat(link, f"mcp-{number}")))
        with suppress(OSError, TokenRevoked):
            kernel.with_token(token).tools.list()
            claim.bind(f"\0oxios-mcp-{token.id}")
            return kernel.with_token(token)
    return kernel


@contextmanager
def _closing_on_signal(session: ExitStack) -> Iterator[None]:
    """The SDK's reader cannot be interrupted, so a signal has to end the process.

    The session closes first: a kernel that joined as a node would leave a lease for revocations
    to wait out. A second signal does not wait for that.
    """

    def handle(handler: Callable[[int, object], None] | signal.Handlers) -> None:
        signal.signal(signal.SIGINT, handler)
        signal.signal(signal.SIGTERM, handler)

    def end(number: int, _frame: object) -> None:
        handle(signal.SIG_DFL)
        try:
            session.close()
        finally:
            signal.raise_signal(number)

    handle(end)
    try:
        yield
    finally:
        handle(signal.SIG_DFL)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InvalidRequest(f"cannot listen on 127.0.0.1:{port}: {cause}") from None


def _serve_http(port: int, compact: bool) -> None:
    if not 0 <= port < 1 << 16:
        raise InvalidRequest("a port is 1 to 65535, or 0 for any")
    # In this order, so that the kernel's process does not inherit the listener.
    with detached.entered(sessions.kernel_address) as address, _listen(port) as listener:
        import asyncio

        from oxios._bridge.http import PATH, serve_http

        # Uvicorn raises the signal again once it has stopped, and the kernel must still close.
        signal.signal(signal.SIGTERM, lambda *_: None)
        print(f"serving MCP at http://127.0.0.1:{listener.getsockname()[1]}{PATH}", file=sys.stderr)
        asyncio.run(serve_http(address, listener, compact=compact))
