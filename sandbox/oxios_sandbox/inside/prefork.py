"""A Wasm worker that is forked, and warmed up, before its one job is known.

Its death is slow too, with so much mapped. So it says its exit code, and is reported as ended once
it has been stopped for good: its filter lets it start no process, and arrange no signal that would
wake it.
"""

from __future__ import annotations

import os
import resource
import signal
import socket
from typing import NoReturn, Protocol

from oxios_sandbox import wire
from oxios_sandbox.inside import privileges, spawn
from oxios_sandbox.wire import Message


class Worker(Protocol):
    def warm_up(self, plan: Message) -> None:
        """Runs no guest's code."""

    def work(self, request: Message, fds: list[int], leave: spawn.Leave) -> int: ...


class PreforkedWorker:
    """Init's handle on the worker."""

    def __init__(self, worker: Worker, plan: Message, worker_filter: bytes) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.pid = spawn.forked(
                [],
                [theirs.fileno()],
                lambda: privileges.load_filter(worker_filter),
                lambda: _wait_for_job(theirs, worker, plan),
            )
        # The first message also takes this side's share of the page faults that follow a fork.
        ready, _ = wire.receive_reply(self.channel)
        self.ready = ready is not None
        self.cpu_seconds: float = ready["cpu"] if ready else 0

    def start(self, request: Message, fds: list[int]) -> int:
        wire.send_request(self.channel, request, fds)
        return self.pid

    def halt(self) -> tuple[int, resource.struct_rusage | None] | None:
        """For when the channel is readable. The worker's wait status, and its use if it is only
        stopped. None if it said nothing."""
        if not (said := os.read(self.channel.fileno(), 1)):
            return None
        os.kill(self.pid, signal.SIGSTOP)
        _, status, used = os.wait4(self.pid, os.WUNTRACED)
        return (said[0] << 8, used) if os.WIFSTOPPED(status) else (status, None)


def _wait_for_job(init: socket.socket, worker: Worker, plan: Message) -> int:
    def leave(code: int) -> NoReturn:
        init.send(bytes([code & 0xFF]))
        init.recv(1)
        os._exit(code)

    worker.warm_up(plan)
    used = resource.getrusage(resource.RUSAGE_SELF)
    wire.send_reply(init, {"cpu": used.ru_utime + used.ru_stime})
    request, fds = wire.receive_request(init)
    if request is not None:
        spawn.take_stdio(fds[:3])
        wire.close_all(fds[:3])
        os.chdir(request["cwd"])
        leave(worker.work(request, fds[3:], leave))
    return 0
