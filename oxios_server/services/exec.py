from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from oxios.v1 import exec_pb2 as pb
from oxios_sandbox.spec import Command
from oxios_server.gate import Call
from oxios_server.runs.capture import captured, output_cap
from oxios_server.runs.command import DEFAULT_TIMEOUT, command_for
from oxios_server.runs.run import Ended, Run
from oxios_server.runs.runner import Runner, unheard
from oxios_server.runs.streaming import streamed


def run(call: Call, request: pb.RunRequest) -> pb.RunResponse:
    cap = output_cap(request.max_output_bytes, call.grant)
    try:
        with _start(call, request, DEFAULT_TIMEOUT, unheard) as running:
            return running.finish(captured(running, request.stdin, cap))
    except Ended as ended:
        return ended.result


def stream(call: Call, requests: Iterator[pb.StreamRequest]) -> Iterator[pb.StreamResponse]:
    start = next(requests).start
    timeout = None if start.HasField("terminal") else DEFAULT_TIMEOUT
    yield from streamed(lambda tell: _start(call, start, timeout, tell), start.stdin, requests)


def _start(
    call: Call, request: pb.RunRequest, default_timeout: float | None, tell: Callable[[str], None]
) -> AbstractContextManager[Run]:
    command = command_for(request, call.grant, default_timeout)
    runner = call.runner if tell is unheard else replace(call.runner, tell=tell)
    if request.stage or request.dry_run:
        return _staged(call, request, runner, command)
    inside = call.sandboxes.box(request.sandbox_id) if request.sandbox_id else None
    return runner.start(command, inside)


@contextmanager
def _staged(call: Call, request: pb.RunRequest, runner: Runner, command: Command) -> Iterator[Run]:
    with call.stages.around(request) as staging, runner.start(command, None, staging.extras) as run:
        run.finish = staging.finish
        yield run
