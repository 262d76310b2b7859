from __future__ import annotations

from oxios.v1 import stages_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains.exec.stages import Stages


def list_(call: Call, request: pb.ListStagesRequest) -> pb.ListStagesResponse:
    reply = pb.ListStagesResponse()
    for id, owner in call.get(Stages).list():
        info = reply.stages.add(id=id, token_id=owner.links[-1], argv=owner.argv)
        info.created.FromMilliseconds(int(owner.created * 1000))
    return reply


def get(call: Call, request: pb.GetStageRequest) -> pb.GetStageResponse:
    return pb.GetStageResponse(stage=call.get(Stages).show(request.id, request.offset))


def commit(call: Call, request: pb.CommitStageRequest) -> pb.CommitStageResponse:
    return call.get(Stages).commit(request.id)


def discard(call: Call, request: pb.DiscardStageRequest) -> pb.DiscardStageResponse:
    call.get(Stages).discard(request.id)
    return pb.DiscardStageResponse()
