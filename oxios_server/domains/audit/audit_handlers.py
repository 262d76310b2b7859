from __future__ import annotations

import bisect
from collections.abc import Iterator

from oxios.errors import InvalidRequest
from oxios.v1 import audit_pb2 as pb
from oxios_server.core.audit_log import AuditLog
from oxios_server.core.call import Call
from oxios_server.core.store.chain import checkpoint_of
from oxios_server.domains.audit.index import AuditIndex

_POLL_SECONDS = 0.2


def verify(call: Call, request: pb.VerifyRequest) -> pb.VerifyResponse:
    verdict = call.get(AuditIndex).checked(call.get(AuditLog).verify(request.checkpoint))
    return pb.VerifyResponse(
        ok=not verdict.problem,
        records=verdict.last_sound.sequence,
        checkpoint=checkpoint_of(verdict.last_sound),
        problem=verdict.problem,
    )


def export(call: Call, request: pb.ExportRequest) -> Iterator[pb.ExportResponse]:
    log, after = call.get(AuditLog), request.after
    if request.last < 0:
        raise InvalidRequest("last cannot be negative")
    if request.HasField("last"):
        after = max(after, _newest(log) - request.last)
    while True:
        for page in log.pages(after):
            after = page[-1].sequence
            yield pb.ExportResponse(records=(pb.AuditRecord(**vars(record)) for record in page))
        if not request.follow:
            return
        # Other kernels write to the log too, so only the store knows what is new.
        log.pause(_POLL_SECONDS)


def _newest(log: AuditLog) -> int:
    """The last sequence number, found by halving."""
    return bisect.bisect_left(range(1 << 48), True, key=lambda n: not next(log.pages(n), None))


def reindex(call: Call, request: pb.ReindexRequest) -> pb.ReindexResponse:
    call.get(AuditIndex).drop()
    return pb.ReindexResponse()


def trim(call: Call, request: pb.TrimRequest) -> pb.TrimResponse:
    call.get(AuditLog).trim(request.checkpoint)
    return pb.TrimResponse()
