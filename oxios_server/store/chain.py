"""The audit log's hash chain."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from oxios_server.store import Record

START = Record(0, "", "0" * 64)


def following(last: Record, body: str) -> Record:
    sequence = last.sequence + 1
    text = f"{last.hash}\n{sequence}\n{body}"
    return Record(sequence, body, hashlib.sha256(text.encode()).hexdigest())


@dataclass(frozen=True)
class Verdict:
    last_sound: Record
    problem: str = ""


def verify(records: Iterable[Record], checkpoint: Record = START) -> Verdict:
    last = START
    for record in records:
        if record.sequence != last.sequence + 1:
            return Verdict(last, f"record {last.sequence + 1} is missing")
        if record != following(last, record.body):
            return Verdict(last, f"record {record.sequence} was changed or moved")
        if record.sequence == checkpoint.sequence and record.hash != checkpoint.hash:
            return Verdict(last, f"record {record.sequence} is not the checkpoint's")
        last = record
    if last.sequence < checkpoint.sequence:
        return Verdict(last, f"the log ends at record {last.sequence}, before the checkpoint")
    return Verdict(last)
