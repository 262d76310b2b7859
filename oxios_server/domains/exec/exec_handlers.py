from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial

from oxios.errors import InvalidRequest
from oxios.v1 import exec_pb2 as pb
from oxios_sandbox.spec import Command
from oxios_server.core.call import Call
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.domains.exec.shared_tmp import Shares
from oxios_server.runtime.capture import captured, output_cap
from oxios_server.runtime.command import DEFAULT_TIMEOUT, as_job, command_for
from oxios_server.runtime.environment import Environment
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.run import Ended, Run
from oxios_server.runtime.runner import Runner, unheard
from oxios_server.runtime.streaming import Start, streamed


def run(call: Call, request: pb.RunRequest) -> pb.RunResponse:
    cap = output_cap(request.max_output_bytes, call.grant)
    try:
        with _start(call, request, DEFAULT_TIMEOUT, unheard) as running:
            return running.finish(captured(running, request.stdin, cap))
    except Ended as ended:
        return ended.result


def stream(call: Call, requests: Iterator[pb.StreamRequest]) -> Iterator[pb.StreamResponse]:
    first = next(requests)
    start, job = first.start, first.job if first.HasField("job") else None
    attended = job is not None and job.stdin == job.stdout == job.stderr == pb.TARGET_TERMINAL
    timeout = None if attended or start.HasField("terminal") else DEFAULT_TIMEOUT
    begin: Start = partial(_start, call, start, timeout, job=job)
    if first.name:
        begin = partial(_named, call, first.name, begin)
    yield from streamed(begin, start.stdin, requests)


@contextmanager
def _named(call: Call, name: str, begin: Start, tell: Callable[[str], None]) -> Iterator[Run]:
    from oxios_server.domains.exec.ports import Ports

    (ports := call.get(Ports)).check_name(name)
    with begin(tell) as run, ports.naming(name, run.inbound):
        yield run


def share_tmp(call: Call, requests: Iterator[pb.ShareTmpRequest]) -> Iterator[pb.ShareTmpResponse]:
    with closing(call.get(Shares).hold(requests)) as ids:
        yield from (pb.ShareTmpResponse(id=id) for id in ids)


def _start(
    call: Call,
    request: pb.RunRequest,
    default_timeout: float | None,
    tell: Callable[[str], None],
    job: pb.ShellJob | None = None,
) -> AbstractContextManager[Run]:
    if default_timeout and call.grant.default_timeout is not None:
        default_timeout = call.grant.default_timeout or None
    command = as_job(command_for(request, call.grant, default_timeout), job)
    runner = call.get(Runner) if tell is unheard else replace(call.get(Runner), tell=tell)
    extras = Extras(environment=Environment.of_run(request))
    inside = None
    if id := request.sandbox_id:
        inside, extras = call.get(Sandboxes).place(id, extras, throwaway=request.dry_run)
    if request.stage or request.dry_run:
        if inside:
            raise InvalidRequest(
                "one command in a persistent sandbox cannot be staged",
                remedy="create the sandbox with stage, and use sandboxes.diff",
            )
        return _staged(call, request, runner, command, extras)
    return runner.start(command, inside, extras)


@contextmanager
def _staged(
    call: Call, request: pb.RunRequest, runner: Runner, command: Command, extras: Extras
) -> Iterator[Run]:
    # Most runs are not staged.
    from oxios_server.domains.exec.stages import Stages

    with (
        call.get(Stages).around(request) as staging,
        runner.start(command, None, replace(extras, stage=staging.stage)) as run,
    ):
        run.finish = staging.finish
        yield run
