from __future__ import annotations

from oxios.v1 import sandboxes_pb2 as pb
from oxios_server.gate import Call
from oxios_server.runs.command import within_limit
from oxios_server.runs.run import isolation_message


def create(call: Call, request: pb.CreateSandboxRequest) -> pb.CreateSandboxResponse:
    # What a command leaves running stays, so the limit on time has to bound the sandbox.
    seconds = within_limit(request.timeout_seconds, call.grant, "timeout_seconds", None)
    return pb.CreateSandboxResponse(id=call.sandboxes.create(seconds))


def list_(call: Call, request: pb.ListSandboxesRequest) -> pb.ListSandboxesResponse:
    reply = pb.ListSandboxesResponse()
    for id, owner, found in call.sandboxes.list():
        isolation = isolation_message(found.box.sandbox.isolation)
        info = reply.sandboxes.add(id=id, token_id=owner.id, isolation=isolation)
        info.created.FromMilliseconds(int(found.created * 1000))
    return reply


def close(call: Call, request: pb.CloseSandboxRequest) -> pb.CloseSandboxResponse:
    call.sandboxes.close(request.id)
    return pb.CloseSandboxResponse()
