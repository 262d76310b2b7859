"""Commands on a kernel of version 0.1.0, which ignores a ShellJob and never reports its state."""

from __future__ import annotations

import os
import select
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import grpc

import oxios
from oxios._shared.transport import Replies
from oxios.v1.exec_pb2 import RunRequest, RunResponse, ShellJob, StreamRequest, StreamResponse
from oxios_server.cli.output import complain
from oxios_server.cli.terminal import console

_ANSWER_SECONDS = 5


def lacks_jobs(kernel: oxios.Kernel) -> bool:
    from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

    stub: Any = reflection_pb2_grpc.ServerReflectionStub(kernel._transport.channel)
    name = ShellJob.DESCRIPTOR.full_name
    asked = reflection_pb2.ServerReflectionRequest(file_containing_symbol=name)
    # If it cannot be reached, the command's own call says why.
    with suppress(grpc.RpcError):
        for reply in stub.ServerReflectionInfo(iter([asked]), timeout=_ANSWER_SECONDS):
            return bool(reply.HasField("error_response"))
    return False


def through_pipes(
    start: RunRequest,
    write: Callable[[int, bytes], None],
    stream: Callable[[Iterable[StreamRequest]], Replies[StreamResponse]],
) -> RunResponse:
    """A signal that ends this process ends the call, and so the command."""
    if os.isatty(0):
        complain(
            "the kernel is older than this oxios, so the command gets no terminal",
            "upgrade the kernel, and restart it",
        )
    with stream(_requests(start)) as replies:
        for reply in replies:
            if reply.HasField("result"):
                return reply.result
            if data := reply.stdout or reply.stderr:
                write(1 if reply.stdout else 2, data)
    raise oxios.Unavailable("the kernel ended the call with no result")


def _requests(start: RunRequest) -> Iterator[StreamRequest]:
    """Their end closes the command's input."""
    yield StreamRequest(start=start)
    with suppress(OSError):
        while select.select([0], [], []) and not console.in_background(0):
            if not (data := os.read(0, 1 << 16)):
                return
            yield StreamRequest(stdin=data)
