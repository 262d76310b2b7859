"""`oxios backup` and `oxios restore`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from oxios_server.cli.output import complain, safe
from oxios_server.core.home import Home

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_ELSEWHERE = (
    "this home keeps its shared state in PostgreSQL, which is not in the backup:"
    " pg_dump and pg_restore cover that part"
)


def register(commands: Commands) -> None:
    text = "save the home to a new file, even while kernels run"
    parser = commands.add_parser("backup", help=text, description=text)
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.set_defaults(handler=backup)

    text = "verify a backup, and make it the home"
    parser = commands.add_parser("restore", help=text, description=text)
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument(
        "--replace",
        action="store_true",
        help="set the home's files aside, and carry over its revocations, spending and audit log",
    )
    parser.set_defaults(handler=restore)


def backup(arguments: argparse.Namespace) -> None:
    from oxios_server.ops.backup import contents, saving

    home = Home()
    saving.back_up(home, arguments.file)
    print(safe(f"saved {home.path} in {arguments.file}"))
    print("it holds the root key and the secrets: keep it where no token can read it")
    stored = contents.storage_of(home.path)
    print(safe(f"volumes, images and snapshots are not in it: save {stored} as well"))
    if contents.uses_postgres(home.path):
        complain(_ELSEWHERE)


def restore(arguments: argparse.Namespace) -> None:
    from oxios_server.ops.backup import contents, restoring

    home = Home()
    done = restoring.restore(home, arguments.file, replace=arguments.replace)
    print(safe(f"restored {home.path} from the backup of {done.created}"))
    if done.replaced:
        print(safe(f"its earlier files are in {done.replaced}; delete that once all is well"))
    if postgres := contents.uses_postgres(home.path):
        complain(_ELSEWHERE)
    if done.joined:
        print("the database is untouched, so its rotations, revocations and spending still hold")
    elif done.carried_over and not postgres:
        print("key rotations, revocations, spending and the audit log were carried over")
    else:
        complain(
            "warning: tokens that were revoked or rotated out after the backup may work again,"
            " and what was spent since may be refunded",
            "to end every token and job, run this before serving: oxios key rotate --grace 0",
        )
