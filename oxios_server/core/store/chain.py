"""The audit log's hash chain."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from oxios_server.core.store import Record

START = Record(0, "", "0" * 64)


def following(last: Record, body: str) -> Record:
    sequence = last.sequence + 1
    text = f"{last.hash}\n{sequence}\n{body}"
    return Record(sequence, body, hashlib.sha256(text.encode()).hexdigest())


@dataclass(frozen=True)
class Verdict:
    last_sound: Record
    problem: str = ""


def checkpoint_of(record: Record) -> str:
    return f"{record.sequence}:{record.hash}"


def read_checkpoint(text: str) -> Record:
    """Raises ValueError."""
    if not (match := re.fullmatch("([0-9]{1,18}):([0-9a-f]{64})", text)):
        raise ValueError("a checkpoint is SEQUENCE:HASH, as audit verify prints it")
    return Record(int(match[1]), "", match[2])


def verify(records: Iterable[Record], checkpoint: Record = START, start: Record = START) -> Verdict:
    """`start` is the record before the first: the last one archived, if any were."""
    if checkpoint.sequence and checkpoint.sequence < start.sequence:
        return Verdict(start, "the checkpoint is among the archived records; give the archives too")
    if checkpoint.sequence == start.sequence and checkpoint.hash != start.hash:
        return Verdict(start, f"record {start.sequence} is not the checkpoint's")
    last, removal_recorded = start, start == START
    for record in records:
        if record.sequence != last.sequence + 1:
            return Verdict(last, f"record {last.sequence + 1} is missing")
        if record != following(last, record.body):
            return Verdict(last, f"record {record.sequence} was changed or moved")
        if record.sequence == checkpoint.sequence and record.hash != checkpoint.hash:
            return Verdict(last, f"record {record.sequence} is not the checkpoint's")
        last, removal_recorded = record, removal_recorded or _trims_to(record, start)
    if last.sequence < checkpoint.sequence:
        return Verdict(last, f"the log ends at record {last.sequence}, before the checkpoint")
    if not removal_recorded:
        return Verdict(START, f"records 1 to {start.sequence} are missing, and were not archived")
    return Verdict(last)


def _trims_to(record: Record, start: Record) -> bool:
    if checkpoint_of(start) not in record.body:
        return False
    body = json.loads(record.body)
    return bool(body["event"] == "trim" and body["through"] == checkpoint_of(start))
