"""`oxios approvals`, `oxios approve` and `oxios deny`."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from oxios.v1.security_pb2 import Approval, GetApprovalResponse
from oxios_server.cli import sessions
from oxios_server.cli.commands import describe, domains, listing
from oxios_server.cli.output import as_dict, complain, print_json, safe

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    parser = listing.command(commands, approvals)
    parser.add_argument("--all", action="store_true", help="also those that no longer wait")
    parser = listing.command(commands, approve, "REQUEST")
    parser.add_argument("--ttl", metavar="TIME", help="a shorter life than was asked for")
    parser.add_argument("--yes", action="store_true", help="do not ask for confirmation")
    for answer in (parser, listing.command(commands, deny, "REQUEST")):
        answer.add_argument("--note", metavar="TEXT", help="tell the requester something")


def approvals(arguments: argparse.Namespace) -> None:
    """List the requests for authority that wait for an answer."""
    with sessions.operator() as kernel:
        found = [*domains.every(kernel.security.list, "approvals", pending=not arguments.all)]
    if arguments.json:
        print_json([as_dict(approval) for approval in found])
    elif found:
        print("\n\n".join("\n".join(_lines(approval)) for approval in found))
    else:
        complain("no request waits for an answer")


def approve(arguments: argparse.Namespace) -> int:
    """Grant a request for authority. It is shown first; on a terminal, you are asked to confirm."""
    ttl = listing.seconds("--ttl", arguments.ttl)
    with sessions.operator() as kernel:
        asked = kernel.security.get(id=arguments.id)
        print(*_lines(asked.approval), *_held(asked), sep="\n", file=sys.stderr)
        if listing.state(asked.approval) == "pending" and not (arguments.yes or _confirmed()):
            complain("not approved; the request still waits")
            return 1
        reply = kernel.security.approve(id=arguments.id, ttl_seconds=ttl, note=arguments.note)
    if arguments.json:
        print_json(reply.approval)
    else:
        print(f"approved until {listing.when(reply.approval.expires_at)}")
        print(f"to take it back: oxios token revoke {reply.approval.alias_link}")
    return 0


def deny(arguments: argparse.Namespace) -> None:
    """Refuse a request for authority."""
    with sessions.operator() as kernel:
        reply = kernel.security.deny(id=arguments.id, note=arguments.note)
    if arguments.json:
        print_json(reply.approval)
    else:
        print(f"denied {reply.approval.id}")


def _lines(approval: Approval) -> list[str]:
    from oxios_server.domains.security import security_handlers

    head = f"{approval.id}  {listing.state(approval)}  {listing.when(approval.asked_at)}"
    return [head, *(f"  {safe(line)}" for line in security_handlers.describe(approval))]


def _held(asked: GetApprovalResponse) -> list[str]:
    """A host matters more to one who can read much, so the approver sees this too."""
    shown = ("read", "write", "exec", "net", "secrets", "programs", "mcp", "allow")
    facts = [(term, values) for term, values in describe.facts(asked.held) if term in shown]
    return [safe(f"  holds   {term} {', '.join(values)}") for term, values in facts if values]


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        return True
    print("approve? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
