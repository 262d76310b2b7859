"""A context: a name in a sandbox for one interpreter after another."""

from __future__ import annotations

import importlib.machinery
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from oxios._shared.extras import how_to_install
from oxios.errors import Conflict, InvalidRequest, NotFound, Unenforceable
from oxios.v1 import code_pb2 as pb
from oxios.v1.exec_pb2 import OUTCOME_EXITED, OUTCOME_NOT_STARTED, OUTCOME_SIGNALLED
from oxios_sandbox.process import Outcome
from oxios_sandbox.spec import Command
from oxios_server.core.account import Account
from oxios_server.domains.code import frames, has_ipython
from oxios_server.domains.code.cell import Cell
from oxios_server.domains.code.interpreter import Interpreter
from oxios_server.domains.code.supplies import Supplies
from oxios_server.domains.exec.persistent import Persistent
from oxios_server.domains.exec.sandboxes import SUPPLIES
from oxios_server.runtime.metered import MeteredSandbox
from oxios_server.runtime.runner import Runner

_POLL_SECONDS = 0.05
# The exit codes of a python3 that is not there, and of one that makes way. See guest/main.py.
_MISSING, _MAKING_WAY = 127, 86
_OWN_FAULT = (OUTCOME_EXITED, OUTCOME_SIGNALLED, OUTCOME_NOT_STARTED)


@dataclass(frozen=True)
class Visit:
    """What one call brings to a context."""

    sandbox: Persistent
    runner: Runner
    account: Account
    supplies: Supplies


class Context:
    def __init__(self, language: str, command: Command) -> None:
        """`command` has the working folder, the user and the variables."""
        self.language, self.command = language, command
        # For the next result.
        self.news: list[str] = []
        self._turn = threading.Lock()
        self._interpreter: Interpreter | None = None
        # The folders that it was kept from writing when it started, for want of disk.
        self._closed_paths: list[str] | None = None
        self._deleted = False

    def start(self, visit: Visit) -> None:
        with self._taking_turn(visit):
            self._ready(visit)

    def run(
        self, visit: Visit, request: Mapping[str, Any], cell: Cell, seconds: float
    ) -> pb.RunCodeResponse:
        work = visit.runner.work
        with self._taking_turn(visit):
            interpreter = self._ready(visit)
            result = interpreter.execute(request, cell, seconds, work, visit.account)
            # Nobody hears this result, so the next must tell of a lost state.
            work.check()
            if result.state_lost:
                self._interpreter = None
            result.warnings.extend(self.news)
            self.news = []
            return result

    def end(self, visit: Visit, *, for_good: bool) -> None:
        """It does not wait for a running cell to finish."""
        self._deleted |= for_good
        why = "its context was deleted" if for_good else "its context was restarted"
        while True:
            ours = self._turn.acquire(timeout=_POLL_SECONDS)
            try:
                if interpreter := self._interpreter:
                    interpreter.end(why)
                if ours:
                    self._interpreter = None
                    return
            finally:
                if ours:
                    self._turn.release()
            visit.runner.work.check()

    @contextmanager
    def _taking_turn(self, visit: Visit) -> Iterator[None]:
        while not self._turn.acquire(timeout=_POLL_SECONDS):
            visit.runner.work.check()
        try:
            visit.runner.work.check()
            if self._deleted:
                raise NotFound("the context was deleted")
            yield
        finally:
            self._turn.release()

    def _ready(self, visit: Visit) -> Interpreter:
        box = visit.sandbox.current()
        if cause := box.sandbox.cause:
            raise Conflict(f"the sandbox has ended: {cause[1]}", remedy="create another")
        closed_paths = box.disk.before_command()
        if old := self._interpreter:
            if not old.exit and (why := self._outdated(old, box, closed_paths)):
                old.end(why)
            if not old.exit:
                return old
            self.news.append(f"the variables of earlier cells are lost: {old.cause}")
            self._interpreter = None
        self._interpreter, self._closed_paths = self._started(visit, box), closed_paths
        return self._interpreter

    def _outdated(self, old: Interpreter, box: MeteredSandbox, closed: list[str] | None) -> str:
        """Landlock's rules are fixed when a process starts, so other rules need a new one."""
        if old.box is not box:
            return "its sandbox started again"
        if closed != self._closed_paths:
            return "the disk has room again" if closed is None else "the disk is over its limit"
        if box.sandbox.isolation.tier != "full":
            # There, init takes on new masks as it starts a command, or else fails to start it.
            probe = box.sandbox.spawn(Command(("/bin/sh", "-c", ""), "/", timeout=10))
            if probe.wait().outcome is Outcome.FAILED:
                return "a file to hide or protect has appeared or gone"
        return ""

    def _started(self, visit: Visit, box: MeteredSandbox) -> Interpreter:
        """In the sandbox's own Python if that can run it, or else in the kernel's."""
        work, supplies = visit.runner.work, visit.supplies
        name = supplies.prepare()
        folder = f"{box.sandbox.plan.assets.get(SUPPLIES, '')}/{name}"
        may_yield = supplies.has_packages and not box.sandbox.spec.has_image
        first = self._launch(visit, box, "python3", folder, "yield" if may_yield else "stay")
        if first.wait_until_ready(work):
            return first
        assert first.exit
        complaint = _complaint(first)
        if first.exit.outcome not in _OWN_FAULT:
            raise Conflict(f"the interpreter did not start: {complaint}")
        if first.exit.exit_code == 125:
            raise InvalidRequest(f"the interpreter did not start: {complaint}")
        if not has_ipython():
            raise Unenforceable(
                f"the interpreter needs IPython: {complaint}", remedy=how_to_install("code")
            )
        supplies.prepare_python(name)
        second = self._launch(visit, box, f"{folder}/python/bin/python3", folder, "stay")
        if not second.wait_until_ready(work):
            raise Unenforceable(
                f"the interpreter starts neither in the sandbox's Python ({complaint})"
                f" nor in the kernel's ({_complaint(second)})",
                remedy="use an image that has Python 3.11 or later as python3",
            )
        why = f"cannot run IPython: {complaint}"
        if first.exit.exit_code == _MAKING_WAY:
            why = "is another version, and in no venv"
        if first.exit.exit_code != _MISSING:
            self.news.append(f"this is the kernel's Python, since the sandbox's {why}")
        return second

    def _launch(
        self, visit: Visit, box: MeteredSandbox, python: str, folder: str, policy: str
    ) -> Interpreter:
        marker, suffix = frames.new_marker(), importlib.machinery.EXTENSION_SUFFIXES[0]
        argv = (python, f"{folder}/main.py", marker.hex(), suffix, policy)
        command = replace(self.command, argv=argv, timeout=None)
        return Interpreter(visit.runner, box, command, marker)


def _complaint(ended: Interpreter) -> str:
    lines = ended.greeting.last_errors.decode(errors="replace").strip().splitlines()
    return lines[-1][:300] if lines and ended.exit and not ended.exit.message else ended.cause
