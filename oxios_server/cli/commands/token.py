"""`oxios token`."""

from __future__ import annotations

import argparse
import re
import sys
from typing import TYPE_CHECKING

import oxios
from oxios._client import _as_token
from oxios._shared import addressing
from oxios._shared.token import PREFIX
from oxios_server.cli import grants, sessions
from oxios_server.cli.commands import describe
from oxios_server.cli.commands.domains import every
from oxios_server.cli.output import as_dict, complain, print_json, print_table, safe
from oxios_server.cli.setup.surroundings import link_to_mint

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    group = commands.add_parser("token", help="mint, narrow, renew, inspect and revoke tokens")
    actions = group.add_subparsers(metavar="ACTION", required=True)
    parsers = {}
    for handler in (mint, narrow, renew, inspect, tree, revoke):
        text = handler.__doc__ or ""
        parser = actions.add_parser(handler.__name__, help=text.split(".")[0], description=text)
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.set_defaults(handler=handler)
        parsers[handler.__name__] = parser
    grants.add_flags(parsers["mint"])
    grants.add_flags(parsers["narrow"])
    parsers["renew"].add_argument("target", metavar="TOKEN_OR_ID", help="- reads standard input")
    parsers["renew"].add_argument(
        "--ttl", metavar="TIME", required=True, help="expire this long from now, such as 10m"
    )
    parsers["inspect"].add_argument(
        "token",
        metavar="TOKEN_OR_ID",
        nargs="?",
        help="default: OXIOS_TOKEN; - reads standard input",
    )
    parsers["tree"].add_argument("--live", action="store_true", help="leave out what has ended")
    parsers["revoke"].add_argument("target", metavar="TOKEN_OR_ID", help="- reads standard input")


def _print_token(token: oxios.Token, as_json: bool) -> None:
    if as_json:
        print_json({"token": token.reveal(), "id": token.id})
    else:
        print(token.reveal())


def _argument(text: str) -> str:
    """Other users can see a command line, so a token may come on standard input."""
    return (sys.stdin.readline() if text == "-" else text).strip()


def mint(arguments: argparse.Namespace) -> None:
    """Print a new token. The flags add to the policy; --tool, --exec and --command limit it."""
    terms = grants.terms_of(arguments)
    if not addressing.is_remote():
        link = link_to_mint(arguments.policy, terms, arguments.unmask, addressing.home())
    elif any(map(terms.get, grants.SETUP)):
        raise oxios.InvalidRequest("this machine's set-up means nothing to a remote kernel")
    else:
        link = grants.first_link(arguments.policy, terms, arguments.unmask, remote=True)
    with sessions.operator() as kernel:
        try:
            token = sessions.mint(kernel, link)
        except oxios.PermissionDenied as error:
            error.remedy = "use oxios token narrow, or unset OXIOS_TOKEN to act as the owner"
            raise
    sessions.warn_of_unmatched(token, terms)
    _print_token(token, arguments.json)


def narrow(arguments: argparse.Namespace) -> None:
    """Print OXIOS_TOKEN with less authority, offline. Only the kinds that the flags name change."""
    terms = grants.terms_of(arguments)
    sessions.warn_of_unmatched(token := grants.narrowed(_as_token(None), arguments, terms), terms)
    sessions.warn_of_open_code(token)
    _print_token(token, arguments.json)


def renew(arguments: argparse.Namespace) -> None:
    """Print a token that was narrowed from OXIOS_TOKEN, with a new expiry. Its work goes on."""
    with sessions.operator(_as_token(None).reveal()) as kernel:
        token = kernel.renew(_argument(arguments.target), ttl=arguments.ttl).token
    _print_token(token, arguments.json)


def inspect(arguments: argparse.Namespace) -> None:
    """Show what a token holds. That is the intersection of its links."""
    target = arguments.token and _argument(arguments.token)
    id = target if re.fullmatch("[0-9a-fA-F]+", target or "") else ""
    with sessions.operator(None if id else _as_token(target).reveal()) as kernel:
        reply = kernel.tokens.inspect(id=id.lower())
    if id and reply.id != id.lower():
        raise oxios.InvalidRequest("that kernel is too old to inspect a link by its id")
    if arguments.json:
        print_json(reply)
        return
    rows = [("id", reply.id)]
    rows += (("state", state) for state in map(describe.ending, reply.links[-1:]) if state)
    for term, values in describe.facts(reply.grant):
        if values or term in ("commands", "tools", "certificates"):
            rows += ((term if n == 0 else "", value) for n, value in enumerate(values or ["none"]))
    rows += (
        ("budget", f"{describe.spending(k)} (link {k.id})")
        for k in reply.links
        if k.HasField("spent")
    )
    rows += (
        ("" if n else "links", f"{k.id}  {k.restriction.label}") for n, k in enumerate(reply.links)
    )
    print_table(rows)


def tree(arguments: argparse.Namespace) -> None:
    """Show the delegation tree. A link that was narrowed offline appears once it has been used."""
    with sessions.operator() as kernel:
        links = list(every(kernel.tokens.tree, "links", page_size=1000))
    if arguments.live:
        links = [link for link in links if not describe.ending(link)]
    if arguments.json:
        print_json([as_dict(link) for link in links])
    else:
        print(*map(safe, describe.tree(links)), sep="\n")


def revoke(arguments: argparse.Namespace) -> None:
    """End a token and all derived from it. Returns once their work has stopped."""
    target = _argument(arguments.target)
    with sessions.operator() as kernel:
        tokens = kernel.tokens
        reply = (
            tokens.revoke(token=target) if target.startswith(PREFIX) else tokens.revoke(id=target)
        )
    if arguments.json:
        print_json(reply)
    else:
        print(f"revoked {reply.id}; stopped {reply.stopped} running")
    if not reply.known and not target.startswith(PREFIX):
        complain("no call has carried that id yet; check it for a typo")
