from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from oxios.v1 import exec_pb2 as pb
from oxios_server.gate import Call
from oxios_server.runs.capture import captured, output_cap
from oxios_server.runs.command import DEFAULT_TIMEOUT, command_for
from oxios_server.runs.run import Ended, Run
from oxios_server.runs.runner import unheard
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


@contextmanager
def _start(
    call: Call, request: pb.RunRequest, default_timeout: float | None, tell: Callable[[str], None]
) -> Iterator[Run]:
    command = command_for(request, call.grant, default_timeout)
    runner = replace(call.runner, tell=tell)
    with (
        call.stages.around(request) as staging,
        runner.start(command, call.sandboxes.box(request.sandbox_id), staging.extras) as run,
    ):
        run.finish = staging.finish
        yield run
