"""A command with its input and output streamed, and word of its progress if it is slow to start."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from oxios.errors import InvalidRequest, OxiosError
from oxios.v1.exec_pb2 import JobState, StreamResponse
from oxios_sandbox.job import TERMINAL, Job
from oxios_sandbox.process import STDERR, STDOUT, Outcome, Process
from oxios_server.runtime.command import signal_number, terminal_size
from oxios_server.runtime.run import Ended, Run

# Given a function to tell of each slow step, starts the command.
Start = Callable[[Callable[[str], None]], AbstractContextManager[Run]]
_QUIET_SECONDS, _REPEAT_SECONDS = 1, 5


def streamed(start: Start, stdin: bytes, requests: Iterator[Any]) -> Iterator[StreamResponse]:
    """`requests` have the fields of StreamRequest."""
    try:
        with ExitStack() as stack:
            run = yield from _starting(start, stack)
            relay = (run.process, stdin, requests)
            threading.Thread(target=_relay, args=relay, daemon=True).start()
            for source, data in run.output():
                yield _reply(run.process, source, data)
            result = run.finish(run.result())
    except Ended as ended:
        result = ended.result
    yield StreamResponse(result=result)


def _reply(process: Process, source: int, data: bytes) -> StreamResponse:
    if source == STDOUT:
        return StreamResponse(stdout=data)
    if source == STDERR:
        return StreamResponse(stderr=data)
    if source == TERMINAL:
        return StreamResponse(terminal=data)
    assert isinstance(process, Job) and process.state
    return StreamResponse(state=JobState(**process.state._asdict()))


def _starting(start: Start, stack: ExitStack) -> Generator[StreamResponse, None, Run]:
    news: queue.SimpleQueue[str | Run | Exception] = queue.SimpleQueue()

    def work() -> None:
        try:
            news.put(stack.enter_context(start(news.put)))
        except Exception as error:
            news.put(error)

    (thread := threading.Thread(target=work, daemon=True)).start()
    began, step, patience = time.monotonic(), "", _QUIET_SECONDS
    try:
        while True:
            try:
                item = news.get(timeout=patience if step else None)
            except queue.Empty:
                patience = _REPEAT_SECONDS
                yield StreamResponse(progress=f"{step} ({time.monotonic() - began:.0f} s)")
                continue
            if isinstance(item, Exception):
                raise item
            if isinstance(item, Run):
                return item
            step, patience = item, _QUIET_SECONDS
    finally:
        # If the caller has gone, its work was stopped. What did start must be on the stack.
        thread.join()


def _relay(process: Process, stdin: bytes, requests: Iterator[Any]) -> None:
    """While a write blocks no message is taken, which is what slows the client down."""
    try:
        process.write(stdin)
        for request in requests:
            match request.WhichOneof("message"):
                case "stdin":
                    process.write(request.stdin)
                case "close_stdin":
                    process.close_stdin()
                case "signal" if isinstance(process, Job):
                    process.forward(signal_number(request.signal))
                case "typed" if isinstance(process, Job):
                    process.type(request.typed)
                case "offer_line" if isinstance(process, Job):
                    process.offer_line()
                case "close_output" if isinstance(process, Job):
                    if request.close_output not in (STDOUT, STDERR):
                        raise InvalidRequest("close_output takes 1 or 2")
                    process.close_output(request.close_output)
                case "typed" | "offer_line" | "close_output" as name:
                    raise InvalidRequest(f"{name} is only for a job")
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
