from __future__ import annotations

from oxios.errors import InvalidRequest
from oxios.v1 import stages_pb2 as pb
from oxios_server.gate import Call


def list_(call: Call, request: pb.ListStagesRequest) -> pb.ListStagesResponse:
    reply = pb.ListStagesResponse()
    for id, owner in call.stages.list():
        info = reply.stages.add(id=id, token_id=owner.links[-1], argv=owner.argv)
        info.created.FromMilliseconds(int(owner.created * 1000))
    return reply


def get(call: Call, request: pb.GetStageRequest) -> pb.GetStageResponse:
    if request.offset < 0:
        raise InvalidRequest("offset cannot be negative")
    return pb.GetStageResponse(stage=call.stages.show(request.id, request.offset))


def commit(call: Call, request: pb.CommitStageRequest) -> pb.CommitStageResponse:
    return call.stages.commit(request.id)


def discard(call: Call, request: pb.DiscardStageRequest) -> pb.DiscardStageResponse:
    call.stages.discard(request.id)
    return pb.DiscardStageResponse()
