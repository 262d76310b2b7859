"""`oxios space`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from oxios_server.cli.commands import domains

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    action = domains.group(commands, "space", "manage the spaces that keep memories apart")
    action(create, "name").add_argument("--description", metavar="TEXT", help="what it is for")
    action(list_, prints=True)
    action(archive, "name")
    action(restore, "name")
    action(merge, "source", "target")


def create(arguments: argparse.Namespace) -> None:
    """make a space"""
    with domains.session("space") as kernel:
        kernel.space.create(name=arguments.name, description=arguments.description)


def list_(arguments: argparse.Namespace) -> None:
    """list spaces, with how many memories each has"""
    with domains.session("space") as kernel:
        spaces = list(domains.every(kernel.space.list, "spaces"))
    domains.print_all(
        arguments, spaces, lambda s: (s.name, s.memories, "archived" * s.archived, s.description)
    )


def archive(arguments: argparse.Namespace) -> None:
    """make a space, and those beneath it, read-only"""
    with domains.session("space") as kernel:
        kernel.space.archive(name=arguments.name)


def restore(arguments: argparse.Namespace) -> None:
    """make an archived space writable"""
    with domains.session("space") as kernel:
        kernel.space.restore(name=arguments.name)


def merge(arguments: argparse.Namespace) -> None:
    """move all memories of SOURCE into TARGET, and archive SOURCE"""
    with domains.session("space", "memory") as kernel:
        print(f"moved {kernel.space.merge(source=arguments.source, target=arguments.target).moved}")
