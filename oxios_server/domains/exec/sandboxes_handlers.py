from __future__ import annotations

from typing import TYPE_CHECKING

from oxios.errors import InvalidRequest
from oxios.v1 import sandboxes_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.runtime.command import variables, within_limit
from oxios_server.runtime.environment import Environment, pairs, sandbox_path
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.run import isolation_message

if TYPE_CHECKING:
    from oxios_server.domains.exec.staged import Staged
    from oxios_server.domains.exec.stages import Stages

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
    sandboxes, extras = call.get(Sandboxes), Extras(environment=asked, file_tools=True)
    id = sandboxes.create(extras, seconds, dict(request.labels), staged=request.stage)
    isolation = sandboxes.get(id).box.sandbox.isolation
    return pb.CreateSandboxResponse(id=id, isolation=isolation_message(isolation))


def list_(call: Call, request: pb.ListSandboxesRequest) -> pb.ListSandboxesResponse:
    reply = pb.ListSandboxesResponse()
    for id, owner, found in call.get(Sandboxes).list():
        isolation = isolation_message(found.box.sandbox.isolation)
        info = reply.sandboxes.add(
            id=id, token_id=owner.id, isolation=isolation, labels=found.labels
        )
        info.image = found.box.base.image if found.box.base else ""
        info.root, info.snapshot, info.stage = found.asked.root, found.asked.snapshot, found.staged
        info.created.FromMilliseconds(int(found.created * 1000))
    return reply


def snapshot(call: Call, request: pb.SnapshotSandboxRequest) -> pb.SnapshotSandboxResponse:
    # Most kernels never take one.
    from oxios_server.domains.images.snapshotting import Snapshots

    box = call.get(Sandboxes).get(request.id).current()
    taken = call.get(Snapshots).take(box, label=request.label, private=request.private)
    return pb.SnapshotSandboxResponse(id=taken.id, size_bytes=taken.bytes)


def diff(call: Call, request: pb.DiffSandboxRequest) -> pb.DiffSandboxResponse:
    sandbox, stages = _staged(call, request.id)
    outcome, digest = sandbox.diff(call.work)
    return pb.DiffSandboxResponse(stage=stages.message("", outcome, request.offset), digest=digest)


def commit(call: Call, request: pb.CommitSandboxRequest) -> pb.CommitSandboxResponse:
    sandbox, stages = _staged(call, request.id)
    done = sandbox.commit(call.work, request.digest, stages.apply)
    return pb.CommitSandboxResponse(changes=done.changes, warnings=done.warnings)


def reset(call: Call, request: pb.ResetSandboxRequest) -> pb.ResetSandboxResponse:
    _staged(call, request.id)[0].reset()
    return pb.ResetSandboxResponse()


def _staged(call: Call, id: str) -> tuple[Staged, Stages]:
    from oxios_server.domains.exec.staged import Staged
    from oxios_server.domains.exec.stages import Stages

    if not isinstance(found := call.get(Sandboxes).get(id), Staged):
        raise InvalidRequest(f"{id} stages nothing", remedy="create a sandbox with stage")
    return found, call.get(Stages)


def close(call: Call, request: pb.CloseSandboxRequest) -> pb.CloseSandboxResponse:
    call.get(Sandboxes).close(request.id)
    return pb.CloseSandboxResponse()
