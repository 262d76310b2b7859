"""`oxios secret`: the home's private store of secrets."""

from __future__ import annotations

import argparse
import getpass
import sys
from typing import TYPE_CHECKING

from oxios_server.cli import sessions
from oxios_server.cli.output import print_json
from oxios_server.core.secrets import Secrets

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    group = commands.add_parser("secret", help="store the values that --secret refers to")
    actions = group.add_subparsers(metavar="ACTION", required=True)
    for name, handler, text in (
        ("set", _set, "store a secret, read from standard input"),
        ("remove", _remove, "forget a secret"),
    ):
        parser = actions.add_parser(name, help=text, description=text)
        parser.add_argument("name", metavar="NAME")
        parser.set_defaults(handler=handler)
    parser = actions.add_parser("list", help="list the names of stored secrets")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    parser.set_defaults(handler=_list)


def _set(arguments: argparse.Namespace) -> None:
    if sys.stdin.isatty():
        value = getpass.getpass(f"{arguments.name}: ")
    else:
        value = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    Secrets(sessions.open_home()).put(arguments.name, value)


def _remove(arguments: argparse.Namespace) -> None:
    Secrets(sessions.open_home()).remove(arguments.name)


def _list(arguments: argparse.Namespace) -> None:
    names = Secrets(sessions.open_home()).stored()
    if arguments.json:
        print_json(names)
    else:
        sys.stdout.writelines(f"{name}\n" for name in names)
