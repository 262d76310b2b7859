"""`oxios key`."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING

from oxios._shared import addressing
from oxios.errors import BudgetExceeded, OxiosError, PermissionDenied, TokenRevoked
from oxios.v1.tokens_pb2 import RotateKeyResponse
from oxios_server.cli import sessions
from oxios_server.cli.commands import listing
from oxios_server.cli.output import complain, print_json

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    group = commands.add_parser("key", help="rotate the root key that signs tokens")
    parser = group.add_subparsers(metavar="ACTION", required=True).add_parser(
        "rotate", help="make a new root key current", description=rotate.__doc__
    )
    parser.add_argument(
        "--grace",
        metavar="TIME",
        default="1h",
        help="how long existing tokens go on working; 0 ends them now (default: 1h)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=rotate)


def rotate(arguments: argparse.Namespace) -> None:
    """Make a new root key current. Every existing token ends after the grace."""
    text = arguments.grace.strip()
    grace = 0 if re.fullmatch("0+(ms|s|m|h|d)?", text) else listing.seconds("--grace", text)
    try:
        with sessions.operator() as kernel:
            reply = kernel.tokens.rotate(grace_seconds=grace)
    except OxiosError as refusal:
        if grace or not (recovered := _recover(refusal)):
            raise
        reply = recovered
    else:
        # A rotation reads too little of the store to come upon all damage.
        reply = (None if grace or sessions.has_token() else _recover()) or reply
    # Whoever gave the old credential by hand may have no way to read the home.
    token = {"token": reply.token} if sessions.has_token() else {}
    if arguments.json:
        print_json({"key": reply.key, "stopped": reply.stopped, **token})
        return
    ending = f"end in {text}" if grace else f"have ended; stopped {reply.stopped} running"
    print(f"the current key is {reply.key}; older tokens {ending}")
    if token:
        print(f"the owner's new credential: {reply.token}")


def _recover(refusal: OxiosError | None = None) -> RotateKeyResponse | None:
    """Makes a new key without a kernel's help, if the home's state is lost."""
    from oxios_server.config import load
    from oxios_server.ops.backup import recovery

    if addressing.is_remote():
        return None
    home = sessions.open_home()
    try:
        config = load(home)
        # An empty home is not the one that was meant, and looking would set it up.
        loss = recovery.loss(home, config) if any(home.path.iterdir()) else ""
    except OxiosError:
        return None
    if sessions.has_token():
        if loss:
            raise PermissionDenied(loss, remedy="to recover, unset OXIOS_TOKEN and run this again")
        return None
    # Whoever stole a key can do either to the owner's credential.
    if not loss and isinstance(refusal, TokenRevoked | BudgetExceeded):
        loss = f"owner.token is refused: {refusal.message}"
    if not loss:
        return None
    done = recovery.recover(home, config, loss)
    complain(f"recovered from this: {loss}")
    for path in done.set_aside:
        complain(f"set aside {path}; delete it once all is well")
    return RotateKeyResponse(key=done.key, stopped=done.stopped)
