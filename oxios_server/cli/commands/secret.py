"""`oxios secret`: the home's private store of secrets."""

from __future__ import annotations

import argparse
import getpass
import sys
from typing import TYPE_CHECKING

from oxios_server.cli import sessions
from oxios_server.cli.commands import domains
from oxios_server.cli.output import print_json
from oxios_server.core.secrets import Secrets

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    action = domains.group(commands, "secret", "store the values that --secret refers to")
    action(set_, "name")
    action(remove, "name")
    action(list_).add_argument("--json", action="store_true", help="print a JSON list")


def read_unseen(prompt: str) -> str:
    if sys.stdin.isatty():
        return getpass.getpass(prompt)
    return sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


def set_(arguments: argparse.Namespace) -> None:
    """store a secret, read from standard input"""
    value = read_unseen(f"{arguments.name}: ")
    Secrets(sessions.open_home()).put(arguments.name, value)


def remove(arguments: argparse.Namespace) -> None:
    """forget a secret"""
    Secrets(sessions.open_home()).remove(arguments.name)


def list_(arguments: argparse.Namespace) -> None:
    """list the names of stored secrets"""
    names = Secrets(sessions.open_home()).stored()
    if arguments.json:
        print_json(names)
    else:
        sys.stdout.writelines(f"{name}\n" for name in names)
