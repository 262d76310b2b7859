from __future__ import annotations

import math
import signal as signals
from collections.abc import Iterator

from oxios.errors import Conflict, InvalidRequest
from oxios.v1 import processes_pb2 as pb
from oxios.v1.exec_pb2 import RunRequest
from oxios_server.core.call import Call
from oxios_server.domains.exec.processes import Background, Processes
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.runtime.command import DEFAULT_TIMEOUT, command_for, signal_number, terminal_size
from oxios_server.runtime.environment import Environment
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.run import Ended

_PAGE_BYTES = 1 << 20
_MAX_WAIT_SECONDS = 86_400


def start(call: Call, request: pb.StartProcessRequest) -> pb.StartProcessResponse:
    same = RunRequest(**{f.name: value for f, value in request.ListFields() if f.name != "paced"})
    command = command_for(same, call.grant, None)
    extras = Extras(environment=Environment.of_run(same))
    try:
        inside, extras = call.get(Sandboxes).place(request.sandbox_id, extras)
        where = request.sandbox_id if inside else ""
        id = call.get(Processes).start(command, inside, where, extras, request.paced)
    except Ended as ended:
        raise InvalidRequest(ended.result.message) from None
    return pb.StartProcessResponse(id=id)


def list_(call: Call, request: pb.ListProcessesRequest) -> pb.ListProcessesResponse:
    reply = pb.ListProcessesResponse()
    for id, owner, found in call.get(Processes).list():
        result = found.result
        info = reply.processes.add(
            id=id,
            token_id=owner.id,
            argv=[argument[:256] for argument in found.process.command.argv[:32]],
            sandbox_id=found.sandbox_id,
            running=result is None,
            result=result,
        )
        info.started.FromMilliseconds(int(found.started * 1000))
    return reply


def read(call: Call, request: pb.ReadProcessRequest) -> pb.ReadProcessResponse:
    _check_amounts(request.offset, request.max_bytes, request.wait_seconds, request.tail_bytes)
    found = _watched(call, request.id)
    found.wait(call.work, min(request.wait_seconds, _MAX_WAIT_SECONDS), request.offset)
    page = found.read(request.offset, min(request.max_bytes or _PAGE_BYTES, _PAGE_BYTES))
    reply = pb.ReadProcessResponse(**vars(page))
    if request.tail_bytes and (end := found.size) > page.next_offset:
        tail = min(request.tail_bytes, _PAGE_BYTES)
        reply.total_bytes, reply.tail = end, found.between(max(page.next_offset, end - tail), end)
    return reply


def attach(call: Call, request: pb.AttachProcessRequest) -> Iterator[pb.AttachProcessResponse]:
    _check_amounts(request.offset)
    found, offset = _watched(call, request.id), request.offset
    while True:
        found.wait(call.work, None, offset)
        page = found.read(offset, _PAGE_BYTES)
        yield pb.AttachProcessResponse(**vars(page))
        if page.result is not None:
            return
        offset = page.next_offset


def write(call: Call, request: pb.WriteProcessRequest) -> pb.WriteProcessResponse:
    found = _running(call, request.id)
    call.caller.check_alias(request.id, found.alias)
    taken = found.instruct(request.stdin, lambda: call.work.stopped is not None)
    call.work.check()
    if not taken:
        raise Conflict(f"the standard input of {request.id} is closed")
    if request.close:
        found.process.close_stdin()
    return pb.WriteProcessResponse()


def signal(call: Call, request: pb.SignalProcessRequest) -> pb.SignalProcessResponse:
    call.get(Processes).get(request.id).signal(signal_number(request.signal or signals.SIGTERM))
    return pb.SignalProcessResponse()


def resize(call: Call, request: pb.ResizeProcessRequest) -> pb.ResizeProcessResponse:
    process = _running(call, request.id).process
    if not process.command.terminal:
        raise InvalidRequest(f"{request.id} has no terminal")
    process.resize(*terminal_size(request.terminal))
    return pb.ResizeProcessResponse()


def wait(call: Call, request: pb.WaitProcessRequest) -> pb.WaitProcessResponse:
    _check_amounts(request.timeout_seconds)
    found = _watched(call, request.id)
    found.wait(call.work, min(request.timeout_seconds or DEFAULT_TIMEOUT, _MAX_WAIT_SECONDS))
    result = found.result
    return pb.WaitProcessResponse(running=result is None, result=result)


def _watched(call: Call, id: str) -> Background:
    found = call.get(Processes).get(id)
    call.work.on_stop(found.wake)
    return found


def _running(call: Call, id: str) -> Background:
    found = call.get(Processes).get(id)
    if found.result is not None:
        raise Conflict(f"{id} has ended")
    return found


def _check_amounts(*amounts: float) -> None:
    if not all(math.isfinite(amount) and amount >= 0 for amount in amounts):
        raise InvalidRequest("an offset, size or time cannot be negative")
