from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from oxios._shared.listening import port_map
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
_USER = "(?!root$)[a-z_][a-z0-9_-]{0,31}"
# Later than this, a timeout is as good as none.
_YEAR_9000 = 2.2e11


def create(call: Call, request: pb.CreateSandboxRequest) -> pb.CreateSandboxResponse:
    # What a command leaves running stays, so the limit on time has to bound the sandbox.
    seconds = within_limit(request.timeout_seconds, call.grant, "timeout_seconds", None)
    if request.image and request.snapshot:
        raise InvalidRequest("a snapshot has its own image, so give only one of them")
    if request.user and not re.fullmatch(_USER, request.user):
        raise InvalidRequest("a user has up to 32 small letters, digits, - and _, and is not root")
    if request.sudo and not (request.root and request.user):
        raise InvalidRequest("sudo needs root and user")
    if request.writable_root and request.stage:
        raise InvalidRequest("a sandbox that stages its changes cannot have writable_root")
    if (cwd := request.cwd and sandbox_path(request.cwd, "cwd")) and not cwd.startswith("/"):
        raise InvalidRequest("a sandbox's cwd must be absolute")
    env, mounts = variables(request.env, {}), pairs(request.mounts)
    asked = Environment(mounts, request.image, request.snapshot, request.root, env, cwd)
    asked = replace(
        asked, user=request.user, sudo=request.sudo, writable_root=request.writable_root
    )
    asked = replace(asked, publish=port_map(request.publish))
    sandboxes, extras = call.get(Sandboxes), Extras(environment=asked, file_tools=True)
    id = sandboxes.create(extras, seconds, _labels(request.labels), staged=request.stage)
    isolation = sandboxes.get(id).box.sandbox.isolation
    return pb.CreateSandboxResponse(id=id, isolation=isolation_message(isolation))


def _labels(asked: Mapping[str, str]) -> dict[str, str]:
    if sum(len(key) + len(value) + 1 for key, value in asked.items()) > _MAX_LABELS:
        raise InvalidRequest(f"labels can hold at most {_MAX_LABELS} characters")
    return dict(asked)


def set_timeout(call: Call, request: pb.SetSandboxTimeoutRequest) -> pb.SetSandboxTimeoutResponse:
    within_limit(request.timeout_seconds, call.grant, "timeout_seconds", None)
    call.get(Sandboxes).get(request.id).end_in(request.timeout_seconds)
    return pb.SetSandboxTimeoutResponse()


def list_(call: Call, request: pb.ListSandboxesRequest) -> pb.ListSandboxesResponse:
    reply = pb.ListSandboxesResponse()
    for id, owner, found in call.get(Sandboxes).list(request.id):
        isolation = isolation_message(found.box.sandbox.isolation)
        info = reply.sandboxes.add(
            id=id, token_id=owner.id, isolation=isolation, labels=found.labels
        )
        info.image = found.box.base.image if found.box.base else ""
        info.root, info.snapshot, info.stage = found.asked.root, found.asked.snapshot, found.staged
        info.publish.extend(
            f"{outside}:{inside}" for outside, inside in found.asked.publish.items()
        )
        info.created.FromMilliseconds(int(found.created * 1000))
        if (end := found.created + found.seconds) < _YEAR_9000:
            info.ends.FromMilliseconds(int(end * 1000))
    return reply


def snapshot(call: Call, request: pb.SnapshotSandboxRequest) -> pb.SnapshotSandboxResponse:
    # Most kernels never take one.
    from oxios_server.domains.images.snapshotting import Snapshots

    box = call.get(Sandboxes).get(request.id).current()
    taken = call.get(Snapshots).take(
        box, label=request.label, labels=_labels(request.labels), private=request.private
    )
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
