"""`oxios forward`."""

from __future__ import annotations

import argparse
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

import oxios
from oxios._shared.listening import port_map
from oxios.errors import OxiosError
from oxios_server.cli.output import complain

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "forward",
        help="show a running sandbox's ports on this machine's loopback",
        description="Listens until the sandbox ends, or until Ctrl-C. The kernel may be remote, and"
        " OXIOS_TOKEN needs no --publish.",
    )
    parser.add_argument("id", metavar="ID", help="a sandbox or a process, as oxios ps lists them")
    parser.add_argument(
        "ports", metavar="[HOST_PORT:]PORT", nargs="+", help="the port here, and the guest's"
    )
    parser.set_defaults(handler=forward)


def forward(arguments: argparse.Namespace) -> None:
    ports = port_map(arguments.ports)
    with oxios.connect() as kernel, ExitStack() as held:
        forwards = [
            held.enter_context(kernel.forward(arguments.id, port, local_port=here, on_error=_tell))
            for here, port in ports.items()
        ]
        for here, port in ports.items():
            print(f"localhost:{here} leads to port {port} of {arguments.id}")
        sys.stdout.flush()
        for each in forwards:
            each.wait()


def _tell(error: OxiosError) -> None:
    complain(error.message, error.remedy)
