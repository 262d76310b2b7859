"""`oxios backup` and `oxios restore`."""

from __future__ import annotations

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from oxios.errors import InvalidRequest
from oxios_server.cli.commands.secret import read_unseen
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
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--encrypt-to",
        metavar="KEY|FILE",
        action="append",
        help="encrypt it for an age or SSH public key, or those in a file; can be repeated",
    )
    how.add_argument(
        "--passphrase",
        action="store_true",
        help="encrypt it with a passphrase, read from standard input",
    )
    parser.set_defaults(handler=backup)

    text = "verify a backup, and make it the home"
    parser = commands.add_parser("restore", help=text, description=text)
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument(
        "--replace",
        action="store_true",
        help="set the home's files aside, and carry over its revocations, spending and audit log",
    )
    parser.add_argument(
        "--identity",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="an age identity or SSH private key that opens an encrypted backup",
    )
    parser.set_defaults(handler=restore)


def _passphrase(*, twice: bool = False) -> str:
    text = read_unseen("passphrase: ")
    if not text or not text.isprintable():
        raise InvalidRequest("a passphrase is one line of text, from standard input")
    if twice and sys.stdin.isatty() and read_unseen("again: ") != text:
        raise InvalidRequest("the passphrases differ")
    return text


def backup(arguments: argparse.Namespace) -> None:
    from oxios_server.ops.backup import contents, encryption, saving

    home = Home()
    cipher = encryption.to_recipients(arguments.encrypt_to) if arguments.encrypt_to else None
    if arguments.passphrase:
        cipher = encryption.with_passphrase(partial(_passphrase, twice=True))
    saving.back_up(home, arguments.file, cipher)
    print(safe(f"saved {home.path} in {arguments.file}"))
    if not cipher:
        print("it holds the root key and the secrets: keep it where no token can read it")
    stored = contents.storage_of(home.path)
    print(safe(f"volumes, images and snapshots are not in it: save {stored} as well"))
    if contents.uses_postgres(home.path):
        complain(_ELSEWHERE)


def restore(arguments: argparse.Namespace) -> None:
    from oxios_server.ops.backup import contents, encryption, restoring

    home = Home()
    opener = encryption.Opener(arguments.identity, _passphrase)
    done = restoring.restore(home, arguments.file, replace=arguments.replace, opener=opener)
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
