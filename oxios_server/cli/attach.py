"""Joins this process's streams, terminal and signals to a command in a sandbox."""

from __future__ import annotations

import os
import queue
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress

import oxios
from oxios._transport import Replies
from oxios.v1.exec_pb2 import RunRequest, RunResponse, StreamRequest, StreamResponse, Terminal
from oxios_server.cli.output import safe

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# How long a command may ignore a request to terminate.
_GRACE_SECONDS = 3


def _in_background() -> bool:
    """Touching the terminal from a background job would stop this process."""
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        return False


def interactive() -> bool:
    return all(map(os.isatty, (0, 1, 2))) and not _in_background()


def terminal_size() -> Terminal:
    size = os.get_terminal_size(1)
    return Terminal(rows=size.lines, columns=size.columns)


class _Requests:
    """What gRPC's thread sends: standard input as it comes, and whatever `post` adds."""

    def __init__(self, start: RunRequest) -> None:
        self._start = start
        self._posted: queue.SimpleQueue[StreamRequest | None] = queue.SimpleQueue()
        self._wake, self._waker = os.pipe()

    def post(self, request: StreamRequest | None) -> None:
        """None ends the stream."""
        self._posted.put(request)
        os.write(self._waker, b".")

    def __iter__(self) -> Iterator[StreamRequest]:
        yield StreamRequest(start=self._start)
        sources = [self._wake, 0]
        while True:
            if self._wake in select.select(sources, [], [])[0]:
                os.read(self._wake, 1)
                if (request := self._posted.get()) is None:
                    return
                yield request
            elif data := _read_stdin():
                yield StreamRequest(stdin=data)
            else:
                sources.remove(0)
                yield StreamRequest(close_stdin=True)


def _read_stdin() -> bytes:
    try:
        return b"" if _in_background() else os.read(0, 1 << 16)
    except OSError:
        return b""


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


def attached(
    kernel: oxios.Kernel,
    start: RunRequest,
    write: Callable[[int, bytes], None] = write_all,
    stream: Callable[[Iterable[StreamRequest]], Replies[StreamResponse]] | None = None,
) -> RunResponse:
    """`stream` is for an rpc other than exec.stream."""
    requests = _Requests(start)
    received: list[int] = []

    def forward(number: int, _frame: object) -> None:
        requests.post(StreamRequest(signal=number))
        # A second Ctrl-C ends a command that ignores the first.
        if received or number != signal.SIGINT:
            timer = threading.Timer(0 if received else _GRACE_SECONDS, replies.cancel)
            timer.daemon = True
            timer.start()
        received.append(number)

    with ExitStack() as stack:

        def handle(number: int, handler: Callable[[int, object], None] | signal.Handlers) -> None:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handler))

        if start.HasField("terminal"):
            stack.callback(_restore_terminal, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
            handle(signal.SIGWINCH, lambda *_: requests.post(StreamRequest(resize=terminal_size())))
        replies = stack.enter_context((stream or kernel.exec.stream)(requests))
        stack.callback(requests.post, None)
        for number in _FORWARDED:
            handle(number, forward)
        # Suspending an embedded kernel would suspend its limits, and not the command.
        handle(signal.SIGTSTP, signal.SIG_IGN)
        try:
            for reply in replies:
                if reply.HasField("result"):
                    return reply.result
                if reply.progress:
                    # The terminal may be raw.
                    line_end = "\r\n" if os.isatty(2) else "\n"
                    write_all(2, f"oxios: {safe(reply.progress)}{line_end}".encode())
                    continue
                write(*((1, reply.stdout) if reply.stdout else (2, reply.stderr)))
        except oxios.Cancelled:
            if not received:
                raise
    if not received:
        raise oxios.Unavailable("the kernel ended the call with no result")
    return RunResponse(outcome=oxios.Outcome.OUTCOME_CANCELLED, exit_code=128 + received[-1])


def _restore_terminal(modes: list[object]) -> None:
    with suppress(termios.error):
        termios.tcsetattr(0, termios.TCSADRAIN, modes)  # type: ignore[arg-type]
