"""Persistent sandboxes: a thread keeps each one until it is closed or killed."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from oxios_sandbox.process import Outcome
from oxios_server.core import log
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.owned import Owned
from oxios_server.core.work import Work
from oxios_server.runtime.environment import Environment
from oxios_server.runtime.metered import Extras, MeteredSandbox
from oxios_server.runtime.runner import Runner

_ENDED_IN_ALL = 256


class Persistent:
    def __init__(
        self,
        box: MeteredSandbox,
        work: Work,
        account: Account,
        seconds: float | None,
        asked: Environment,
        labels: Mapping[str, str],
    ) -> None:
        self.asked = asked
        self.labels = labels
        self.box = box
        self.alias = account.caller.alias
        self.created = time.time()
        self._work = work
        self._killed = threading.Event()
        box.sandbox.on_kill = self._killed.set
        if box.sandbox.cause:
            self._killed.set()
        threading.Thread(target=self._keep, args=(account, seconds), daemon=True).start()

    def _keep(self, account: Account, seconds: float | None) -> None:
        sandbox = self.box.sandbox
        with self._work:
            if not self._killed.wait(seconds and min(seconds, threading.TIMEOUT_MAX)):
                sandbox.kill(Outcome.TIMED_OUT, f"its sandbox timed out after {seconds:g} s")
            try:
                self.box.close()
                outcome = sandbox.cause[0].name.lower() if sandbox.cause else ""
                account.record("sandbox.end", outcome=outcome, cpu_seconds=sandbox.cpu_seconds)
            except Exception:
                log.failure("a persistent sandbox could not be settled")

    @property
    def ended(self) -> bool:
        return self._killed.is_set()

    def close(self) -> None:
        self.box.sandbox.kill(Outcome.CANCELLED, "its sandbox was closed")
        self._work.finished.wait()


class _AllSandboxes(Owned[Persistent]):
    noun = "sandbox"


@dataclass(frozen=True)
class Sandboxes:
    """One caller's handle on the persistent sandboxes in its reach."""

    _all: Owned[Persistent]
    _call: Call
    _runner: Runner

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(_AllSandboxes), call, call.get(Runner))

    def create(self, seconds: float | None, asked: Environment, labels: Mapping[str, str]) -> str:
        runner = self._runner.detached()
        try:
            box = runner.open(Extras(environment=asked, file_tools=True), persistent=True)
        except BaseException:
            runner.work.finish()
            raise
        # Ended ones are kept a while, so that the next command can be told why.
        self._all.trim(None, _ENDED_IN_ALL, lambda sandbox: sandbox.ended)
        made = Persistent(box, runner.work, self._call.account, seconds, asked, labels)
        return self._all.add(self._call, made)

    def box(self, id: str) -> MeteredSandbox | None:
        """The sandbox to run in. An empty id means a fresh one."""
        if not id:
            return None
        found = self._all.get(self._call, id)
        self._call.caller.check_alias(id, found.alias)
        return found.box

    def close(self, id: str) -> None:
        self._all.get(self._call, id).close()

    def list(self) -> list[tuple[str, Caller, Persistent]]:
        return [row for row in self._all.reached_by(self._call.caller) if not row[2].ended]
