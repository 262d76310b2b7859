from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from oxios.errors import InvalidRequest
from oxios.v1 import audit_pb2 as pb
from oxios_server.gate import Call
from oxios_server.store import Record, chain


def verify(call: Call, request: pb.VerifyRequest) -> pb.VerifyResponse:
    checkpoint = chain.START
    if request.checkpoint:
        if not (match := re.fullmatch("([0-9]{1,18}):([0-9a-f]{64})", request.checkpoint)):
            raise InvalidRequest("a checkpoint is SEQUENCE:HASH, as audit verify prints it")
        checkpoint = Record(int(match[1]), "", match[2])
    verdict = chain.verify(itertools.chain.from_iterable(call.audit_pages(0)), checkpoint)
    last = verdict.last_sound
    return pb.VerifyResponse(
        ok=not verdict.problem,
        records=last.sequence,
        checkpoint=f"{last.sequence}:{last.hash}",
        problem=verdict.problem,
    )


def export(call: Call, request: pb.ExportRequest) -> Iterator[pb.ExportResponse]:
    for page in call.audit_pages(request.after):
        yield pb.ExportResponse(records=(pb.AuditRecord(**vars(record)) for record in page))
