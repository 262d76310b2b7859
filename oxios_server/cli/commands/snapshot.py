"""`oxios snapshot`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from oxios._shared.units import show_size
from oxios_server.cli import sessions
from oxios_server.cli.commands import domains, listing

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    action = domains.group(commands, "snapshot", "manage the snapshots of sandboxes' files")
    action(list_, prints=True)
    action(delete, "id")
    action(save, "id").add_argument("--name", required=True, help="for the image")


def list_(arguments: argparse.Namespace) -> None:
    """list snapshots, oldest first"""
    with sessions.operator() as kernel:
        snapshots = list(domains.every(kernel.snapshots.list, "snapshots", page_size=0))
    listing.show(
        arguments,
        snapshots,
        "ID TOKEN IMAGE SIZE CREATED LABEL",
        lambda s: (
            *(s.id, s.token_id, s.image or "-", show_size(s.size_bytes)),
            *(listing.when(s.created), s.label),
        ),
    )


def delete(arguments: argparse.Namespace) -> None:
    """delete a snapshot; what was made from it keeps working"""
    with sessions.operator() as kernel:
        kernel.snapshots.delete(id=arguments.id)


def save(arguments: argparse.Namespace) -> None:
    """save a snapshot as an image, which outlives its token"""
    with sessions.operator() as kernel:
        kernel.snapshots.save(id=arguments.id, name=arguments.name)
