"""What the commands on the kernel's domains share."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import oxios
from oxios._shared.terms import restriction
from oxios_server.cli import sessions
from oxios_server.cli.output import as_dict, print_json, print_table

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_SECONDS = 600


def group(commands: Commands, name: str, text: str) -> Callable[..., argparse.ArgumentParser]:
    """Returns what adds an action. It takes its name and help from its handler."""
    parser = commands.add_parser(name, help=text, description=text)
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(handler: Any, *words: str, prints: bool = False) -> argparse.ArgumentParser:
        name, text = handler.__name__.rstrip("_"), handler.__doc__
        parser = actions.add_parser(name, help=text, description=text)
        parser.set_defaults(handler=handler)
        for word in words:
            parser.add_argument(word, metavar=word.upper())
        if prints:
            parser.add_argument("--json", action="store_true", help="print proto JSON")
        return parser

    return action


def session(*domains: str) -> AbstractContextManager[oxios.Kernel]:
    """OXIOS_TOKEN, or else a token for this one command, with these domains in every space."""
    allow = [f"{domain}:{right}" for domain in domains for right in ("read", "write")]
    terms = {"label": f"oxios {domains[0]}", "ttl": _SECONDS, "allow": allow, "spaces": "*"}
    return sessions.for_one_command(lambda: restriction(terms, time.time()))


def every(method: Callable[..., Any], field: str, **request: Any) -> Iterator[Any]:
    """The items of all pages."""
    token = None
    while token != "":
        page = method(**{"page_size": 100, **request}, page_token=token)
        yield from getattr(page, field)
        token = page.next_page_token


def print_all(
    arguments: argparse.Namespace, items: Sequence[Any], row: Callable[[Any], Sequence[object]]
) -> None:
    if arguments.json:
        print_json([as_dict(item) for item in items])
    else:
        print_table(map(row, items))
