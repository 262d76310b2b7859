"""One interpreter's process: a thread reads all that it writes, and cells take turns in it."""

from __future__ import annotations

import json
import signal
import threading
import time
from collections.abc import Mapping
from typing import Any

from oxios.v1 import code_pb2 as pb
from oxios.v1.exec_pb2 import OUTCOME_EXITED, OUTCOME_FAILED, RunResponse
from oxios_sandbox.process import STDERR, STDOUT, Outcome
from oxios_sandbox.spec import Command
from oxios_server.core import log
from oxios_server.core.account import Account
from oxios_server.core.work import Work
from oxios_server.domains.code import frames
from oxios_server.domains.code.cell import Cell, Malformed
from oxios_server.runtime.metered import MeteredSandbox
from oxios_server.runtime.runner import Runner

_START_SECONDS = 60
# How long an interrupted cell gets to end, and how often it is asked meanwhile.
GRACE_SECONDS, _AGAIN_SECONDS = 3, 1
_POLL_SECONDS = 0.05


class Interpreter:
    def __init__(self, runner: Runner, box: MeteredSandbox, command: Command, marker: bytes):
        self.box = box
        # How it ended, once it has.
        self.exit: RunResponse | None = None
        self.greeting = self._cell = Cell(0, until=frames.READY)
        self._count = 0
        self._marker = marker
        self._lock = threading.Lock()
        box.sandbox.outlives_memory = True
        runner = runner.detached()
        try:
            self._run = runner.start(command, box)
            # Changes to files are each cell's, and not the interpreter's.
            self._run.held.close()
        except BaseException:
            runner.work.finish()
            raise
        self._work = runner.work
        threading.Thread(target=self._pump, name="oxios-interpreter", daemon=True).start()

    def wait_until_ready(self, work: Work) -> bool:
        """If it is not, it has ended."""
        deadline = time.monotonic() + _START_SECONDS
        while not self.greeting.over.wait(_POLL_SECONDS):
            if work.stopped or time.monotonic() > deadline:
                self.end(f"it was not ready after {_START_SECONDS} s", Outcome.TIMED_OUT)
        work.check()
        return self.exit is None

    def end(self, why: str, outcome: Outcome = Outcome.CANCELLED) -> None:
        self._run.process.kill(outcome, why)
        self._work.finished.wait()

    def execute(
        self, request: Mapping[str, Any], cell: Cell, seconds: float, work: Work, account: Account
    ) -> pb.RunCodeResponse:
        """One at a time. Returns once the cell is over, even if `work` is stopped."""
        self._count += 1
        line = json.dumps({**request, "count": self._count}).encode() + b"\n"
        mark = self._run.mark(account)
        deadline = mark.time + seconds
        with self._lock:
            self._cell = cell
            if self.exit:
                cell.over.set()
        # A part of a request would be read as the start of the next.
        patience = deadline + GRACE_SECONDS
        if not self._run.instruct(line, lambda: time.monotonic() > patience or _gave_up(work)):
            self.end("it did not take the cell", Outcome.FAILED)
        timed_out = self._wait(cell, deadline, work)
        with self._lock:
            result = cell.finish()
            self._cell = _unheard()
        result.execution_count, result.timed_out = self._count, timed_out
        said = cell.last_errors + result.error.message.encode()
        checked = self._run.answered(mark, account, said, failed=result.HasField("error"))
        if checked.outcome != OUTCOME_EXITED:
            self.end(checked.message, Outcome.OUT_OF_DISK)
        self._explain(result, checked, seconds)
        return result

    def _wait(self, cell: Cell, deadline: float, work: Work) -> bool:
        """Says whether the cell ran out of time."""
        while not cell.over.wait(max(0, min(_POLL_SECONDS, deadline - time.monotonic()))):
            if work.stopped or time.monotonic() >= deadline:
                timed_out = not work.stopped
                for _ in range(GRACE_SECONDS // _AGAIN_SECONDS):
                    self._run.process.signal(signal.SIGINT)
                    if cell.over.wait(_AGAIN_SECONDS):
                        return timed_out
                outcome = Outcome.TIMED_OUT if timed_out else Outcome.CANCELLED
                self.end("it would not be interrupted, and was killed", outcome)
                return timed_out
        return False

    def _explain(self, result: pb.RunCodeResponse, checked: RunResponse, seconds: float) -> None:
        result.usage.CopyFrom(checked.usage)
        for each in filter(None, (checked, self.exit)):
            # An exit repeats what the proxy refused to earlier cells.
            new = (d for d in each.denials if each is checked or not d.flag)
            result.denials.extend([d for d in new if d not in result.denials])
            result.hints.extend([hint for hint in each.hints if hint not in result.hints])
            result.warnings.extend([text for text in each.warnings if text not in result.warnings])
        words = [f"the cell timed out after {seconds:g} s"] if result.timed_out else []
        if self.exit:
            result.state_lost, result.outcome = True, self.exit.outcome
            words.append(f"the interpreter ended, and its variables are lost: {self.cause}")
        elif words:
            words.append("it was interrupted, and the variables are kept")
        if words:
            result.error.name = "TimeoutError" if result.timed_out else "InterpreterEnded"
            result.error.message = "; ".join(words)

    @property
    def cause(self) -> str:
        assert self.exit
        return self.exit.message or f"it exited with code {self.exit.exit_code}"

    def _pump(self) -> None:
        exit = RunResponse(outcome=OUTCOME_FAILED, exit_code=125, message="the kernel lost it")
        splitters = {stream: frames.Splitter(self._marker) for stream in (STDOUT, STDERR)}
        try:
            with self._run as run:
                for stream, data in run.output():
                    try:
                        with self._lock:
                            for kind, content in splitters[stream].feed(data):
                                self._cell.add(stream, kind, content)
                    except Malformed:
                        run.process.kill(Outcome.FAILED, "it sent a message that makes no sense")
                        break
                exit = run.result()
        except Exception:
            log.failure("an interpreter's output was lost")
        finally:
            with self._lock:
                self.exit = exit
                self._cell.over.set()
            self._work.finish()


def _gave_up(work: Work) -> bool:
    return work.stopped is not None and time.time() > work.stopped_at + GRACE_SECONDS


def _unheard() -> Cell:
    """Takes what is written between cells, and keeps none of it."""
    cell = Cell(0)
    cell.waiting_for.clear()
    return cell
