from __future__ import annotations

import json
import os
from typing import Any, TypeVar

from google.protobuf import json_format

from oxios._shared.structs import from_struct
from oxios.errors import InvalidRequest, OxiosError
from oxios.v1 import components_pb2 as pb
from oxios.v1.exec_pb2 import RunRequest, RunResponse
from oxios_policies import decide
from oxios_sandbox import linux
from oxios_sandbox.wasm import GuestOptions
from oxios_server.core.call import Call
from oxios_server.core.gate.refusals import denied
from oxios_server.runtime.capture import captured, output_cap
from oxios_server.runtime.command import DEFAULT_TIMEOUT, command_for
from oxios_server.runtime.run import Ended
from oxios_server.runtime.runner import Runner

Reply = TypeVar("Reply", pb.ComponentExportsResponse, pb.CallComponentResponse)
_MAX_JSON_BYTES = 4 << 20
# A client's protobuf refuses a message that is nested 100 deep, and an object takes three levels.
_MAX_DEPTH = 60


def exports(call: Call, request: pb.ComponentExportsRequest) -> pb.ComponentExportsResponse:
    reply = pb.ComponentExportsResponse()
    run = _ask(call, request.path, 0, {}, reply)
    if run.exit_code:
        raise InvalidRequest(run.message or f"{request.path} could not be read")
    return reply


def call_(call: Call, request: pb.CallComponentRequest) -> pb.CallComponentResponse:
    if request.arguments.ByteSize() > _MAX_JSON_BYTES:
        raise InvalidRequest(f"the arguments can be at most {_MAX_JSON_BYTES >> 20} MiB")
    reply = pb.CallComponentResponse()
    query = {"function": request.function, "arguments": from_struct(request.arguments)}
    run = _ask(call, request.path, request.timeout_seconds, query, reply)
    reply.run.CopyFrom(run)
    return reply


def _ask(call: Call, path: str, timeout: float, query: dict[str, Any], reply: Reply) -> RunResponse:
    """Puts the worker's answer into `reply`."""
    if decide.mode_of([path]) != "wasm":
        raise InvalidRequest(f"{path} is not a .wasm file")
    if refusal := decide.command(call.grant, [path]):
        raise denied(refusal)
    asked = RunRequest(argv=[path], timeout_seconds=timeout)
    command = command_for(asked, call.grant, DEFAULT_TIMEOUT)
    try:
        artifact = call.get(Runner).compile(command)
    except Ended as ended:
        return ended.result
    with artifact.file, open(linux.memfd_create("answer"), "rb") as answer:
        if not artifact.component:
            raise InvalidRequest(f"{path} is a core module, not a component", remedy="use exec.run")
        options = GuestOptions(query=query, answer=answer.fileno())
        with call.get(Runner).start_wasm(command, artifact, options=options) as running:
            run = captured(running, b"", output_cap(0, call.grant))
        limit = min(_MAX_JSON_BYTES, int(call.grant.limits["output_bytes"]))
        data = os.pread(answer.fileno(), limit + 1, 0)
    if len(data) > limit:
        raise InvalidRequest(f"the result is larger than {limit} bytes")
    if data and not run.exit_code:
        _read_answer(path, data, reply)
    return run


def _read_answer(path: str, data: bytes, reply: Reply) -> None:
    """The worker may be in its guest's hands by now, so this is parsed as any stranger's JSON."""
    try:
        answer = json.loads(data)
        if "problem" in answer:
            raise InvalidRequest(f"{path}: {str(answer['problem'])[:2000]}")
        json_format.ParseDict(answer, reply, max_recursion_depth=_MAX_DEPTH)
    except (ValueError, TypeError, OverflowError, RecursionError, json_format.Error):
        raise OxiosError(f"the result from {path} is malformed, or nested too deeply") from None
