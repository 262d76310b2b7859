"""`oxios volume`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from oxios._shared.units import show_size
from oxios_server.cli import sessions
from oxios_server.cli.commands import domains

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    action = domains.group(commands, "volume", "list and delete the workspaces that oxios keeps")
    action(list_, prints=True).add_argument(
        "name", metavar="NAME", nargs="?", help="only this volume and those beneath it"
    )
    action(delete, "name").add_argument(
        "--recursive", action="store_true", help="also delete the volumes beneath it"
    )


def list_(arguments: argparse.Namespace) -> None:
    """list volumes, with the disk that each uses"""
    with sessions.operator() as kernel:
        volumes = list(domains.every(kernel.volumes.list, "volumes", name=arguments.name))
    domains.print_all(arguments, volumes, lambda each: (each.name, show_size(each.used_bytes)))


def delete(arguments: argparse.Namespace) -> None:
    """delete a volume's files for good"""
    with sessions.operator() as kernel:
        kernel.volumes.delete(name=arguments.name, recursive=arguments.recursive)
