"""`oxios home`. It needs no kernel."""

from __future__ import annotations

import argparse
import os
from dataclasses import asdict
from typing import TYPE_CHECKING

from oxios import NotFound
from oxios_server.cli import grants, sessions
from oxios_server.cli.commands import domains
from oxios_server.cli.output import print_json, print_table
from oxios_server.domains.tokens.kept_homes import KeptHomes

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    action = domains.group(commands, "home", "list and delete the homes that are kept for projects")
    action(list_).add_argument("--json", action="store_true", help="print a JSON list")
    action(delete, "name").add_argument(
        "--workspace", metavar="DIR", default=".", help="whose home it is (default: here)"
    )


def list_(arguments: argparse.Namespace) -> None:
    """list kept homes, each with its workspace and its folder"""
    homes = list(KeptHomes(sessions.open_home().path).all())
    if arguments.json:
        print_json(list(map(asdict, homes)))
    else:
        print_table((home.name, home.workspace, home.folder) for home in homes)


def delete(arguments: argparse.Namespace) -> None:
    """delete a kept home's files for good"""
    homes = KeptHomes(sessions.open_home().path)
    given = os.path.expanduser(arguments.workspace)
    workspace = os.path.realpath(os.path.join(grants.here(), given))
    if (home := homes.of(arguments.name, workspace)) not in homes.all():
        raise NotFound(
            f"no home named {arguments.name} is kept for {workspace}", remedy="see oxios home list"
        )
    homes.delete(home)
