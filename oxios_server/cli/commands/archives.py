"""Archives of the audit log: a line with the format's version, then a JSON line for each record."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from oxios import InvalidRequest
from oxios_server.core.home import sync_folder
from oxios_server.core.store import Record

_HEADER = {"oxios_audit_archive": 1}


def write(path: str, records: Iterable[Record]) -> None:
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


def read(path: str) -> Iterator[Record]:
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            try:
                fields = json.loads(line)
                if number > 1:
                    yield Record(int(fields["sequence"]), str(fields["body"]), str(fields["hash"]))
                elif fields != _HEADER:
                    raise ValueError
            except (ValueError, KeyError, TypeError):
                raise InvalidRequest(
                    f"{path}: line {number} is not from an audit archive"
                ) from None
