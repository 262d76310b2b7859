"""`oxios resource`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from oxios._shared.units import show_size
from oxios_server.cli.commands import domains
from oxios_server.cli.output import as_dict, print_json, print_table

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    text = "show the host's load; exits 1 if the kernel would refuse new runs"
    parser = commands.add_parser("resource", help=text, description=text)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=resource)


def resource(arguments: argparse.Namespace) -> int:
    with domains.session("resource") as kernel:
        now, verdict = kernel.resource.snapshot(), kernel.resource.overloaded()
    if arguments.json:
        print_json({**as_dict(now), **as_dict(verdict)})
    else:
        print_table(
            [
                ("cpu", f"{now.cpu_percent:.0f}% of {now.cores} cores"),
                ("load", f"{now.sample.load:.2f} for each core"),
                ("memory", _free(now.sample.memory_available_bytes, now.memory_total_bytes)),
                ("disk", _free(now.sample.disk_free_bytes, now.disk_total_bytes)),
                ("sandboxes", now.sample.sandboxes),
                *(("overloaded", reason) for reason in verdict.reasons),
            ]
        )
    return int(verdict.overloaded)


def _free(free: int, total: int) -> str:
    return f"{show_size(free)} free of {show_size(total)}"
