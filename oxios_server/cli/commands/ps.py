"""`oxios ps`."""

from __future__ import annotations

import argparse
import time
from typing import TYPE_CHECKING

from oxios.v1.work_pb2 import TokenWork, WorkItem
from oxios_server.cli import sessions
from oxios_server.cli.commands import listing
from oxios_server.cli.output import complain, print_json, print_table

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_LABEL_CHARS = 24


def register(commands: Commands) -> None:
    listing.command(commands, ps)


def ps(arguments: argparse.Namespace) -> int:
    """List running work by token. It covers every kernel of the home or the database: with
    OXIOS_TOKEN, that token and those derived from it; without, all. It exits 1 if a kernel did not
    answer."""
    with sessions.operator() as kernel:
        reply = kernel.work.list()
    if arguments.json:
        print_json(reply)
    else:
        rows = (
            _row(None if number else group, item)
            for group in reply.tokens
            for number, item in enumerate(group.work)
        )
        print_table([("TOKEN", "LABEL", "KERNEL", "AGE", "TOOL", "ID", "DETAIL"), *rows])
    if reply.omitted:
        complain(f"the newest {reply.omitted} are not shown")
    for name in reply.silent:
        complain(f"the kernel {name} did not answer, so its work is not shown")
    return 1 if reply.silent else 0


def _row(group: TokenWork | None, item: WorkItem) -> tuple[str, ...]:
    """Only a token's first row names it."""
    return (
        group.token_id if group else "",
        group.label[:_LABEL_CHARS] or "-" if group else "",
        item.address or item.kernel[:8],
        _age(time.time() - item.started.ToMilliseconds() / 1000),
        item.tool + (" (stopping)" if item.stopping else ""),
        item.id or "-",
        item.detail,
    )


def _age(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
