"""`oxios audit`."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from oxios_server.cli import sessions
from oxios_server.cli.output import complain, print_json

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    group = commands.add_parser("audit", help="verify or export the audit log")
    actions = group.add_subparsers(metavar="ACTION", required=True)

    text = "check the hash chain; exits 1 if it is broken"
    parser = actions.add_parser("verify", help=text, description=text)
    parser.add_argument(
        "--checkpoint",
        metavar="SEQUENCE:HASH",
        help="from an earlier check; shows up a log that was cut short or written anew",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=verify)

    text = "print the records as JSON lines, oldest first"
    parser = actions.add_parser("export", help=text, description=text)
    parser.add_argument("--after", metavar="SEQUENCE", type=int, help="start after this record")
    parser.set_defaults(handler=export)


def verify(arguments: argparse.Namespace) -> int:
    with sessions.operator() as kernel:
        verdict = kernel.audit.verify(checkpoint=arguments.checkpoint)
    if arguments.json:
        print_json(verdict)
    elif verdict.ok:
        print(f"the chain of {verdict.records} records is sound; checkpoint {verdict.checkpoint}")
    else:
        complain(f"the audit log is broken: {verdict.problem}")
    return 0 if verdict.ok else 1


def export(arguments: argparse.Namespace) -> None:
    with sessions.operator() as kernel, kernel.audit.export(after=arguments.after) as pages:
        for record in (record for page in pages for record in page.records):
            try:
                body = dict(json.loads(record.body))
            except (ValueError, TypeError):
                body = {"damaged": record.body}
            print(json.dumps({"sequence": record.sequence, **body, "hash": record.hash}))
