"""Background processes: a thread keeps each one's latest output for whoever attaches."""

from __future__ import annotations

import threading
import time
from collections import deque
from dataclasses import dataclass
from signal import SIGKILL
from typing import Self

from oxios.v1.exec_pb2 import OUTCOME_FAILED, RunResponse
from oxios_sandbox.process import STDERR, STDOUT
from oxios_sandbox.spec import Command
from oxios_server.core import log
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.owned import Owned
from oxios_server.core.work import Work
from oxios_server.runtime.metered import Extras, MeteredSandbox
from oxios_server.runtime.run import Run
from oxios_server.runtime.runner import NO_EXTRAS, Runner

KEPT_BYTES = 4 << 20
# Bounds the bookkeeping for a guest that alternates streams a byte at a time.
_KEPT_PIECES = 16_384
_PACED_SECONDS = 10
_ENDED_PER_TREE, _ENDED_IN_ALL = 32, 128


@dataclass(frozen=True)
class Page:
    stdout: bytes
    stderr: bytes
    next_offset: int
    lost_bytes: int
    result: RunResponse | None


class Background:
    def __init__(self, run: Run, work: Work, sandbox_id: str, paced: bool = False) -> None:
        self.process = run.process
        self.instruct, self.inbound = run.instruct, run.inbound
        self.alias = work.caller.alias
        self.sandbox_id = sandbox_id
        self.started = time.time()
        self.result: RunResponse | None = None
        self._changed = threading.Condition()
        self._pieces: deque[tuple[int, bytearray]] = deque()
        self._start = self._end = self._read_to = 0
        self._paced, self._work = paced, work
        # Whether a reader is still expected, who should lose nothing.
        self._awaited = paced
        threading.Thread(target=self._pump, args=(run, work), daemon=True).start()

    def _pump(self, run: Run, work: Work) -> None:
        result = RunResponse(outcome=OUTCOME_FAILED, exit_code=125, message="the kernel lost it")
        try:
            with run:
                for stream, data in run.output():
                    self._keep(stream, data)
                result = run.result()
        except Exception:
            log.failure("a background process failed")
        finally:
            with self._changed:
                self.result = result
                self._changed.notify_all()
            work.finish()

    def _keep(self, stream: int, data: bytes) -> None:
        with self._changed:
            if (
                self._pieces
                and self._pieces[-1][0] == stream
                and len(self._pieces[-1][1]) < 1 << 16
            ):
                self._pieces[-1][1].extend(data)
            else:
                self._pieces.append((stream, bytearray(data)))
            self._end += len(data)
            while self._end - self._start > KEPT_BYTES or len(self._pieces) > _KEPT_PIECES:
                self._await_reader(self._start + len(self._pieces[0][1]))
                self._start += len(self._pieces.popleft()[1])
            self._changed.notify_all()

    def signal(self, number: int) -> None:
        self.process.signal(number)
        if number == SIGKILL:
            # Or whoever waits for its end would wait for a reader too.
            with self._changed:
                self._paced = self._awaited = False

    def _await_reader(self, offset: int) -> None:
        end = time.monotonic() + _PACED_SECONDS
        while self._awaited and self._read_to < offset and not self._work.stopped:
            self._changed.notify_all()
            self._changed.wait(0.1)
            self._awaited = self._paced and time.monotonic() < end and not self.process.cause

    @property
    def spent(self) -> bool:
        """Whether it may be forgotten."""
        return self.result is not None and not (
            self._awaited and time.time() < self.started + _PACED_SECONDS
        )

    def wait(self, reader: Work, seconds: float | None, offset: float = float("inf")) -> None:
        """Until there is output past `offset`, or the end. Raises if `reader` is stopped."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.result or self._end > offset or reader.stopped, seconds
            )
        reader.check()

    def wake(self, *_: object) -> None:
        with self._changed:
            self._changed.notify_all()

    @property
    def size(self) -> int:
        return self._end

    def between(self, begin: int, stop: int) -> bytes:
        """Both streams in their order. It does not count as having been read."""
        with self._changed:
            kept = b"".join(data for _, data in self._pieces)
            return kept[max(0, begin - self._start) : max(0, stop - self._start)]

    def read(self, offset: int, limit: int) -> Page:
        with self._changed:
            begin = min(max(offset, self._start), self._end)
            stop, at = min(begin + limit, self._end), self._end
            parts: dict[int, list[bytearray]] = {STDOUT: [], STDERR: []}
            # From the end, which is where a reader that keeps up is.
            for stream, data in reversed(self._pieces):
                if at <= begin:
                    break
                at -= len(data)
                parts[stream].append(data[max(0, begin - at) : max(0, stop - at)])
            stdout, stderr = (b"".join(reversed(parts[stream])) for stream in (STDOUT, STDERR))
            result = self.result if stop == self._end else None
            if self._paced:
                self._read_to, self._awaited = max(self._read_to, stop), result is None
                self._changed.notify_all()
            return Page(stdout, stderr, stop, max(0, begin - offset), result)


class _AllProcesses(Owned[Background]):
    noun = "process"


@dataclass(frozen=True)
class Processes:
    """One caller's handle on the background processes in its reach."""

    _all: Owned[Background]
    _call: Call
    _runner: Runner

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(_AllProcesses), call, call.get(Runner))

    def start(
        self,
        command: Command,
        inside: MeteredSandbox | None,
        sandbox_id: str,
        extras: Extras = NO_EXTRAS,
        paced: bool = False,
    ) -> str:
        runner = self._runner.detached()
        try:
            run = runner.start(command, inside, extras)
        except BaseException:
            runner.work.finish()
            raise
        self._all.trim(self._call.caller, _ENDED_PER_TREE, _has_ended)
        self._all.trim(None, _ENDED_IN_ALL, _has_ended)
        return self._all.add(self._call, Background(run, runner.work, sandbox_id, paced))

    def get(self, id: str) -> Background:
        return self._all.get(self._call, id)

    def list(self) -> list[tuple[str, Caller, Background]]:
        return self._all.reached_by(self._call.caller)


def _has_ended(process: Background) -> bool:
    return process.spent
