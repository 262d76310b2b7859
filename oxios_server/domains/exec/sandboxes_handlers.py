from __future__ import annotations

from oxios.v1 import sandboxes_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.runtime.command import within_limit
from oxios_server.runtime.run import isolation_message


def create(call: Call, request: pb.CreateSandboxRequest) -> pb.CreateSandboxResponse:
    # What a command leaves running stays, so the limit on time has to bound the sandbox.
    seconds = within_limit(request.timeout_seconds, call.grant, "timeout_seconds", None)
    return pb.CreateSandboxResponse(id=call.get(Sandboxes).create(seconds))


def list_(call: Call, request: pb.ListSandboxesRequest) -> pb.ListSandboxesResponse:
    reply = pb.ListSandboxesResponse()
    for id, owner, found in call.get(Sandboxes).list():
        isolation = isolation_message(found.box.sandbox.isolation)
        info = reply.sandboxes.add(id=id, token_id=owner.id, isolation=isolation)
        info.created.FromMilliseconds(int(found.created * 1000))
    return reply


def close(call: Call, request: pb.CloseSandboxRequest) -> pb.CloseSandboxResponse:
    call.get(Sandboxes).close(request.id)
    return pb.CloseSandboxResponse()
