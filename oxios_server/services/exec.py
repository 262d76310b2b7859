from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from oxios.errors import InvalidRequest, OxiosError
from oxios.v1 import exec_pb2 as pb
from oxios_sandbox.process import STDOUT, Process
from oxios_sandbox.result import Outcome
from oxios_server.gate import Call
from oxios_server.runs.capture import captured
from oxios_server.runs.command import (
    DEFAULT_TIMEOUT,
    command_for,
    signal_number,
    terminal_size,
    within_limit,
)
from oxios_server.runs.run import Ended, Run
from oxios_server.runs.staged import Staging

_DEFAULT_OUTPUT_BYTES = 1 << 20
# Both streams must fit in one message.
_MAX_OUTPUT_BYTES = 30 << 20


def run(call: Call, request: pb.RunRequest) -> pb.RunResponse:
    cap = within_limit(request.max_output_bytes, call.grant, "output_bytes", _DEFAULT_OUTPUT_BYTES)
    try:
        with _start(call, request, DEFAULT_TIMEOUT) as (running, staging):
            cap = min(int(cap or 0), _MAX_OUTPUT_BYTES)
            return staging.finish(captured(running, request.stdin, cap))
    except Ended as ended:
        return ended.result


def stream(call: Call, requests: Iterator[pb.StreamRequest]) -> Iterator[pb.StreamResponse]:
    start = next(requests).start
    try:
        timeout = None if start.HasField("terminal") else DEFAULT_TIMEOUT
        with _start(call, start, timeout) as (running, staging):
            relay = (running.process, start.stdin, requests)
            threading.Thread(target=_relay, args=relay, daemon=True).start()
            for source, data in running.output():
                yield (
                    pb.StreamResponse(stdout=data)
                    if source == STDOUT
                    else pb.StreamResponse(stderr=data)
                )
            result = staging.finish(running.result())
    except Ended as ended:
        result = ended.result
    yield pb.StreamResponse(result=result)


@contextmanager
def _start(
    call: Call, request: pb.RunRequest, default_timeout: float | None
) -> Iterator[tuple[Run, Staging]]:
    command = command_for(request, call.grant, default_timeout)
    with (
        call.stages.around(request) as staging,
        call.runner.start(command, call.sandboxes.box(request.sandbox_id), staging.extras) as run,
    ):
        yield run, staging


def _relay(process: Process, stdin: bytes, requests: Iterator[pb.StreamRequest]) -> None:
    """While a write blocks no message is taken, which is what slows the client down."""
    try:
        process.write(stdin)
        for request in requests:
            match request.WhichOneof("message"):
                case "stdin":
                    process.write(request.stdin)
                case "close_stdin":
                    process.close_stdin()
                case "signal":
                    process.signal(signal_number(request.signal))
                case "resize":
                    process.resize(*terminal_size(request.resize))
                case _:
                    raise InvalidRequest("after start comes stdin, close_stdin, signal or resize")
        process.close_stdin()
    except InvalidRequest as error:
        process.kill(Outcome.FAILED, error.message)
    except OxiosError:
        pass  # The call has ended, and that kills the command.
