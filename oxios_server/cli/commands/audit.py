"""`oxios audit`."""

from __future__ import annotations

import argparse
import itertools
import json
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import oxios
from oxios._shared import units
from oxios.v1.audit_pb2 import AuditRecord, VerifyResponse
from oxios_server.cli import sessions
from oxios_server.cli.commands import audit_search, audit_text, domains
from oxios_server.cli.output import complain, print_json
from oxios_server.core.home import sync_folder
from oxios_server.core.store import Record, chain
from oxios_server.domains import checks

if TYPE_CHECKING:
    from oxios_server.cli import Commands

# An archive's first line. A JSON line for each record follows.
_HEADER = {"oxios_audit_archive": 1}


def register(commands: Commands) -> None:
    action = domains.group(
        commands, "audit", "see what was done, and search or verify the audit log"
    )
    # `oxios audit --since 2h` is a report.
    commands.choices["audit"].set_defaults(default_action="report")
    audit_search.register(action)

    parser = action(tail)
    parser.add_argument(
        "-n", "--last", metavar="N", type=int, default=10, help="start with N records (default: 10)"
    )
    parser.add_argument("--no-follow", action="store_true", help="do not wait for new records")
    parser.add_argument("--json", action="store_true", help="print JSON lines, as export does")

    parser = action(verify)
    parser.add_argument(
        "--checkpoint",
        metavar="SEQUENCE:HASH",
        help="from an earlier check; shows up a log that was cut short or written anew",
    )
    parser.add_argument(
        "--archive",
        metavar="FILE",
        action="append",
        help="check the archived records too; give every archive, oldest first",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = action(export)
    parser.add_argument("--after", metavar="SEQUENCE", type=int, help="start after this record")

    action(reindex)

    action(archive, "file").add_argument(
        "--keep", metavar="N", type=units.count, default=0, help="leave the newest N records"
    )


def _live(kernel: oxios.Kernel) -> Iterator[Record]:
    with kernel.audit.export() as pages:
        for page in pages:
            yield from (Record(r.sequence, r.body, r.hash) for r in page.records)


def _verify_whole(kernel: oxios.Kernel, files: list[str], checkpoint: str | None) -> VerifyResponse:
    with checks.invalid():
        wanted = chain.read_checkpoint(checkpoint) if checkpoint else chain.START
    verdict = chain.verify(itertools.chain(*map(_read, files), _live(kernel)), wanted)
    # Only the kernel can check the index.
    last, problem = verdict.last_sound, verdict.problem or kernel.audit.verify().problem
    mark = chain.checkpoint_of(last)
    return VerifyResponse(ok=not problem, records=last.sequence, checkpoint=mark, problem=problem)


def archive(arguments: argparse.Namespace) -> None:
    """move old records to a new file, without breaking the chain"""
    with sessions.operator() as kernel:
        verdict = kernel.audit.verify()
        if not verdict.ok:
            raise oxios.Conflict(f"the audit log is broken, so it is left alone: {verdict.problem}")
        through = verdict.records - arguments.keep
        if next(_live(kernel)).sequence > through:
            raise oxios.InvalidRequest("there is nothing that old to archive")
        _write(arguments.file, itertools.takewhile(lambda r: r.sequence <= through, _live(kernel)))
        # From the file, so that only what can be read back is removed.
        (last,) = deque(_read(arguments.file), maxlen=1)
        kernel.audit.trim(checkpoint=chain.checkpoint_of(last))
    print(f"archived the records up to {last.sequence} in {arguments.file}")


def reindex(arguments: argparse.Namespace) -> None:
    """make the index anew from the records"""
    with sessions.operator() as kernel:
        kernel.audit.reindex()
        # The first search builds it.
        kernel.security.query(page_size=1)


def verify(arguments: argparse.Namespace) -> int:
    """check the hash chain and the index; exits 1 if either is broken"""
    with sessions.operator() as kernel:
        if arguments.archive:
            verdict = _verify_whole(kernel, arguments.archive, arguments.checkpoint)
        else:
            verdict = kernel.audit.verify(checkpoint=arguments.checkpoint)
    if arguments.json:
        print_json(verdict)
    elif verdict.ok:
        print(f"the chain of {verdict.records} records is sound; checkpoint {verdict.checkpoint}")
    else:
        complain(f"the audit log is broken: {verdict.problem}")
    return 0 if verdict.ok else 1


def export(arguments: argparse.Namespace) -> None:
    """print the records as JSON lines, oldest first"""
    with sessions.operator() as kernel, kernel.audit.export(after=arguments.after) as pages:
        for page in pages:
            for record in page.records:
                print(json.dumps(_fields(record)))


def tail(arguments: argparse.Namespace) -> None:
    """print the newest records, and then each new one, until Ctrl-C"""
    if not 0 <= arguments.last < 1 << 63:
        raise oxios.InvalidRequest("--last takes a number of records, from 0 up")
    show = json.dumps if arguments.json else audit_text.line
    with (
        sessions.operator() as kernel,
        kernel.audit.export(last=arguments.last, follow=not arguments.no_follow) as pages,
    ):
        for page in pages:
            print(*(show(_fields(record)) for record in page.records), sep="\n", flush=True)


def _fields(record: AuditRecord) -> dict[str, Any]:
    try:
        body = dict(json.loads(record.body))
    except (ValueError, TypeError):
        body = {"damaged": record.body}
    return {"sequence": record.sequence, **body, "hash": record.hash}


def _write(path: str, records: Iterable[Record]) -> None:
    """Never replaces a file, and returns once this one is on disk."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        try:
            print(json.dumps(_HEADER), file=file)
            file.writelines(json.dumps(vars(record)) + "\n" for record in records)
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            os.unlink(path)
            raise
    sync_folder(Path(path).parent)


def _read(path: str) -> Iterator[Record]:
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            try:
                fields = json.loads(line)
                if number > 1:
                    yield Record(int(fields["sequence"]), str(fields["body"]), str(fields["hash"]))
                elif fields != _HEADER:
                    raise ValueError
            except (ValueError, KeyError, TypeError):
                raise oxios.InvalidRequest(
                    f"{path}: line {number} is not from an audit archive"
                ) from None
