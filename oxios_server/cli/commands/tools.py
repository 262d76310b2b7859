"""`oxios tools` and `oxios call`."""

from __future__ import annotations

import argparse
import json
import sys
from typing import TYPE_CHECKING

import oxios
from oxios.v1.options_pb2 import Effect
from oxios_server.cli.output import as_dict, print_json, print_table

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    text = "list the tools that OXIOS_TOKEN may call"
    parser = commands.add_parser("tools", help=text, description=text)
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    parser.set_defaults(handler=tools)

    text = "call a tool with OXIOS_TOKEN, and print its reply as proto JSON"
    parser = commands.add_parser("call", help=text, description=text)
    parser.add_argument("tool", metavar="TOOL", help="such as exec.run")
    parser.add_argument(
        "request",
        metavar="JSON",
        nargs="?",
        default="{}",
        help="the request; - reads standard input",
    )
    parser.add_argument("--alias", help="make the call under an approved or delegated alias")
    parser.set_defaults(handler=call)


def tools(arguments: argparse.Namespace) -> None:
    with oxios.connect() as kernel:
        found = kernel.tools.list(check=True).tools
    if arguments.json:
        print_json([as_dict(tool) for tool in found])
        return
    rows = [("TOOL", "EFFECT", "DOES")]
    for tool in found:
        effect = Effect.Name(tool.effect).removeprefix("EFFECT_").lower().replace("_", "-")
        does = tool.description.split(". ")[0].rstrip(".")
        why = " ".join(tool.unavailable.split())
        rows.append((tool.name, effect, f"unavailable: {why}" if why else does))
    print_table(rows)


def call(arguments: argparse.Namespace) -> None:
    try:
        request = json.loads(
            sys.stdin.buffer.read() if arguments.request == "-" else arguments.request
        )
    except (ValueError, RecursionError) as error:
        raise oxios.InvalidRequest(f"the request is not JSON: {error}") from None
    with oxios.connect() as kernel:
        handle = kernel if arguments.alias is None else kernel.with_alias(arguments.alias)
        print_json(handle.call(arguments.tool, request))
