from __future__ import annotations

from oxios.errors import InvalidRequest
from oxios.v1 import sandboxes_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.runtime.command import variables, within_limit
from oxios_server.runtime.environment import Environment, pairs, sandbox_path
from oxios_server.runtime.run import isolation_message

_MAX_LABELS = 16 << 10


def create(call: Call, request: pb.CreateSandboxRequest) -> pb.CreateSandboxResponse:
    # What a command leaves running stays, so the limit on time has to bound the sandbox.
    seconds = within_limit(request.timeout_seconds, call.grant, "timeout_seconds", None)
    if request.image and request.snapshot:
        raise InvalidRequest("a snapshot has its own image, so give only one of them")
    if sum(len(key) + len(value) + 1 for key, value in request.labels.items()) > _MAX_LABELS:
        raise InvalidRequest(f"labels can hold at most {_MAX_LABELS} characters")
    if (cwd := request.cwd and sandbox_path(request.cwd, "cwd")) and not cwd.startswith("/"):
        raise InvalidRequest("a sandbox's cwd must be absolute")
    env, mounts = variables(request.env, {}), pairs(request.mounts)
    asked = Environment(mounts, request.image, request.snapshot, request.root, env, cwd)
    sandboxes = call.get(Sandboxes)
    box = sandboxes.box(id := sandboxes.create(seconds, asked, dict(request.labels)))
    assert box
    return pb.CreateSandboxResponse(id=id, isolation=isolation_message(box.sandbox.isolation))


def list_(call: Call, request: pb.ListSandboxesRequest) -> pb.ListSandboxesResponse:
    reply = pb.ListSandboxesResponse()
    for id, owner, found in call.get(Sandboxes).list():
        isolation = isolation_message(found.box.sandbox.isolation)
        info = reply.sandboxes.add(
            id=id, token_id=owner.id, isolation=isolation, labels=found.labels
        )
        info.image = found.box.base.image if found.box.base else ""
        info.root, info.snapshot = found.asked.root, found.asked.snapshot
        info.created.FromMilliseconds(int(found.created * 1000))
    return reply


def snapshot(call: Call, request: pb.SnapshotSandboxRequest) -> pb.SnapshotSandboxResponse:
    # Most kernels never take one.
    from oxios_server.domains.images.snapshotting import Snapshots

    box = call.get(Sandboxes).box(request.id)
    assert box
    taken = call.get(Snapshots).take(box, label=request.label, private=request.private)
    return pb.SnapshotSandboxResponse(id=taken.id, size_bytes=taken.bytes)


def close(call: Call, request: pb.CloseSandboxRequest) -> pb.CloseSandboxResponse:
    call.get(Sandboxes).close(request.id)
    return pb.CloseSandboxResponse()
