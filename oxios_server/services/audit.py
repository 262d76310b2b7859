from __future__ import annotations

from collections.abc import Iterator

from oxios.v1 import audit_pb2 as pb
from oxios_server.gate import Call
from oxios_server.store.chain import checkpoint_of


def verify(call: Call, request: pb.VerifyRequest) -> pb.VerifyResponse:
    verdict = call.log_book.verify(request.checkpoint)
    return pb.VerifyResponse(
        ok=not verdict.problem,
        records=verdict.last_sound.sequence,
        checkpoint=checkpoint_of(verdict.last_sound),
        problem=verdict.problem,
    )


def export(call: Call, request: pb.ExportRequest) -> Iterator[pb.ExportResponse]:
    for page in call.log_book.pages(request.after):
        yield pb.ExportResponse(records=(pb.AuditRecord(**vars(record)) for record in page))


def trim(call: Call, request: pb.TrimRequest) -> pb.TrimResponse:
    call.log_book.trim(request.checkpoint)
    return pb.TrimResponse()
