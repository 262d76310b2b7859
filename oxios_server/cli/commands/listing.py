"""What the commands for agents, jobs and approvals share."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from google.protobuf.timestamp_pb2 import Timestamp

from oxios._shared import units
from oxios_server.cli.output import as_dict, print_json, print_table
from oxios_server.domains import checks

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def command(
    commands: Commands, handler: Callable[[argparse.Namespace], object], id: str = ""
) -> argparse.ArgumentParser:
    """Named and described by its handler. `id` is the metavar of its first argument."""
    text = handler.__doc__ or ""
    brief = text[0].lower() + text.split(".")[0][1:]
    parser = commands.add_parser(handler.__name__.rstrip("_"), help=brief, description=text)
    if id:
        parser.add_argument("id", metavar=id)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=handler)
    return parser


def show(
    arguments: argparse.Namespace,
    items: Iterable[Any],
    heads: str,
    row: Callable[[Any], Sequence[object]],
) -> None:
    if arguments.json:
        print_json([as_dict(item) for item in items])
    else:
        print_table([heads.split(), *map(row, items)])


def state(message: Any) -> str:
    values = message.DESCRIPTOR.fields_by_name["state"].enum_type.values_by_number
    return str(values[message.state].name.rpartition("_")[2].lower())


def when(moment: Timestamp) -> str:
    return f"{moment.ToDatetime():%Y-%m-%dT%H:%M:%SZ}" if moment.seconds else "-"


def seconds(flag: str, text: str | None) -> float | None:
    with checks.invalid(flag):
        return None if text is None else units.duration(text)
