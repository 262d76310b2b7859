"""`oxios budget`. With no OXIOS_TOKEN it acts as the owner, who is above every link."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from oxios import InvalidRequest
from oxios._shared import units
from oxios._shared.terms import AMOUNTS, restriction
from oxios._shared.token import PREFIX
from oxios_server.cli import grants, sessions
from oxios_server.cli.commands import domains
from oxios_server.cli.output import print_json, print_table

if TYPE_CHECKING:
    from oxios.v1.budget_pb2 import BudgetLine
    from oxios_server.cli import Commands

_TERMS = [term for term, (part, _, _) in AMOUNTS.items() if part == "budget"]


def register(commands: Commands) -> None:
    action = domains.group(commands, "budget", "check and limit what tokens spend")
    action(check, prints=True).add_argument("token_or_id", metavar="TOKEN_OR_ID", nargs="?")
    parser = action(set_, "token_or_id", prints=True)
    for term in _TERMS:
        metavar, text = grants._MORE[term]
        parser.add_argument(grants.flag_of(term), metavar=metavar, help=text)
    parser.add_argument("--window", metavar="TIME", help="start counting afresh this often")
    action(reset, "token_or_id", prints=True)


def check(arguments: argparse.Namespace) -> None:
    """show every budget that a token counts against (default: OXIOS_TOKEN)"""
    if not (arguments.token_or_id or sessions.has_token()):
        raise InvalidRequest("name a token or its id, or set OXIOS_TOKEN")
    _perform(arguments, "check")


def set_(arguments: argparse.Namespace) -> None:
    """put a budget on a token, in place of your last; with no flags, take yours off"""
    budget = restriction({term: getattr(arguments, term) for term in _TERMS}, now=0).budget
    try:
        window = units.duration(arguments.window) if arguments.window else 0
    except ValueError as error:
        raise InvalidRequest(f"--window: {error}") from None
    _perform(arguments, "set", budget=budget, window_seconds=window)


def reset(arguments: argparse.Namespace) -> None:
    """clear what was spent of the budgets set on a token"""
    _perform(arguments, "reset")


def _perform(arguments: argparse.Namespace, action: str, **fields: Any) -> None:
    target = arguments.token_or_id or ""
    with sessions.operator() as kernel:
        if target.startswith(PREFIX):
            # This also makes a link that was narrowed offline known to the kernel.
            target = kernel.with_token(target).tokens.inspect().id
        request: Any = {"token_id": target, **fields}
        if sessions.has_token():
            status = getattr(kernel.budget, action)(**request).status
        else:
            status = kernel.budget.administer(**{action: request}).status
    if arguments.json:
        print_json(status)
    else:
        print_table([_row(line) for line in status.lines] or [["no budget"]])


def _row(line: BudgetLine) -> tuple[str, ...]:
    window = f" every {line.window_seconds:g}s" if line.window_seconds else ""
    source = f"set by {line.set_by}" if line.set_by else "in the token"
    return line.token_id, line.kind, f"{line.spent:.10g} of {line.limit:.10g}{window}", source
