"""Collects a command's output for a result that carries it whole."""

from __future__ import annotations

import threading

from oxios.v1.exec_pb2 import Cut, RunResponse
from oxios_policies.grant import Grant
from oxios_sandbox.process import STDERR, STDOUT, Process
from oxios_server.runtime.command import within_limit
from oxios_server.runtime.run import TAIL_BYTES, Run

# A pipe takes this much without blocking.
_PIPE_BYTES = 4096
_DEFAULT_OUTPUT_BYTES = 1 << 20
# Both streams must fit in one message.
_MAX_OUTPUT_BYTES = 30 << 20


def output_cap(asked: int, grant: Grant) -> int:
    cap = within_limit(asked, grant, "output_bytes", _DEFAULT_OUTPUT_BYTES)
    return min(int(cap or 0), _MAX_OUTPUT_BYTES)


class _Capped:
    def __init__(self, cap: int) -> None:
        self._cap = cap
        self.head, self._tail, self._total = bytearray(), b"", 0

    def add(self, data: bytes) -> None:
        room = self._cap - len(self.head)
        self.head += data[:room]
        self._tail = (self._tail + data[room:][-TAIL_BYTES:])[-min(TAIL_BYTES, self._cap or 1) :]
        self._total += len(data)

    def cut(self) -> Cut | None:
        if self._total <= self._cap:
            return None
        return Cut(total_bytes=self._total, tail=self._tail if self._cap else b"")


class Output:
    def __init__(self, cap: int) -> None:
        self._kept = {STDOUT: _Capped(cap), STDERR: _Capped(cap)}

    def add(self, stream: int, data: bytes) -> None:
        self._kept[stream].add(data)

    def around(self, result: RunResponse) -> RunResponse:
        """A copy of a bare result, with the output in it."""
        whole = RunResponse()
        whole.CopyFrom(result)
        for name, kept in zip(("stdout", "stderr"), self._kept.values(), strict=True):
            if kept.head:
                setattr(whole, name, bytes(kept.head))
            if cut := kept.cut():
                getattr(whole, f"{name}_cut").CopyFrom(cut)
        return whole


def _feed(process: Process, stdin: bytes) -> None:
    process.write(stdin)
    process.close_stdin()


def captured(run: Run, stdin: bytes, cap: int) -> RunResponse:
    """Runs to the end. Output past `cap` is read and dropped, so the command is never blocked."""
    if len(stdin) < _PIPE_BYTES and not run.process.command.terminal:
        _feed(run.process, stdin)
    else:
        threading.Thread(target=_feed, args=(run.process, stdin), daemon=True).start()
    output = Output(cap)
    for stream, data in run.output():
        output.add(stream, data)
    return output.around(run.result())
