"""Persistent sandboxes: a thread keeps each one until it is closed or killed."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from oxios_sandbox.process import Outcome
from oxios_server.core import log
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.owned import Owned
from oxios_server.runtime.metered import Extras, MeteredSandbox
from oxios_server.runtime.runner import Runner

_ENDED_IN_ALL = 256


class Persistent:
    """It takes over the runner's work."""

    staged = False

    def __init__(
        self, runner: Runner, account: Account, extras: Extras, labels: Mapping[str, str]
    ) -> None:
        self.asked = extras.environment
        self.labels = labels
        self.alias = account.caller.alias
        self.created = time.time()
        self._runner, self._account, self._extras = runner, account, extras
        self._killed = threading.Event()
        # Held while `box` is being replaced, or closed for good.
        self._changing = threading.RLock()
        # What outlasts the box.
        self._held = ExitStack()

    def start(self, seconds: float | None) -> None:
        try:
            self._begin()
        except BaseException:
            with self._runner.work:
                self._held.close()
            raise
        threading.Thread(target=self._keep, args=(seconds,), daemon=True).start()

    def _begin(self) -> None:
        self._open(self._extras)

    def _open(self, extras: Extras) -> None:
        self.box = self._runner.open(extras, persistent=True)
        self.box.sandbox.on_kill = self._killed.set
        if self.box.sandbox.cause:
            self._killed.set()

    def _keep(self, seconds: float | None) -> None:
        timed_out = not self._killed.wait(seconds and min(seconds, threading.TIMEOUT_MAX))
        with self._runner.work, self._changing:
            sandbox = self.box.sandbox
            if timed_out:
                sandbox.kill(Outcome.TIMED_OUT, f"its sandbox timed out after {seconds:g} s")
            try:
                with self._held:
                    self.box.close()
                outcome, cpu = (
                    sandbox.cause[0].name.lower() if sandbox.cause else "",
                    sandbox.cpu_seconds,
                )
                self._account.record("sandbox.end", outcome=outcome, cpu_seconds=cpu)
            except Exception:
                log.failure("a persistent sandbox could not be settled")

    @property
    def ended(self) -> bool:
        return self._killed.is_set()

    def current(self) -> MeteredSandbox:
        with self._changing:
            return self.box

    def close(self) -> None:
        self.current().sandbox.kill(Outcome.CANCELLED, "its sandbox was closed")
        self._runner.work.finished.wait()


class _AllSandboxes(Owned[Persistent]):
    noun = "sandbox"


@dataclass(frozen=True)
class Sandboxes:
    """One caller's handle on the persistent sandboxes in its reach."""

    _all: Owned[Persistent]
    _call: Call
    _runner: Runner
    _core: Core

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(_AllSandboxes), call, call.get(Runner), core)

    def create(
        self, extras: Extras, seconds: float | None, labels: Mapping[str, str], *, staged: bool
    ) -> str:
        arguments = (self._runner.detached(), self._call.account, extras, labels)
        if staged:
            # Most sandboxes are not.
            from oxios_server.domains.exec.staged import Staged

            made: Persistent = Staged(self._core, *arguments)
        else:
            made = Persistent(*arguments)
        made.start(seconds)
        # Ended ones are kept a while, so that the next command can be told why.
        self._all.trim(None, _ENDED_IN_ALL, lambda sandbox: sandbox.ended)
        return self._all.add(self._call, made)

    def get(self, id: str) -> Persistent:
        found = self._all.get(self._call, id)
        self._call.caller.check_alias(id, found.alias)
        return found

    def box(self, id: str) -> MeteredSandbox | None:
        """The sandbox to run in. An empty id means a fresh one."""
        return self.get(id).current() if id else None

    def close(self, id: str) -> None:
        self._all.get(self._call, id).close()

    def list(self) -> list[tuple[str, Caller, Persistent]]:
        return [row for row in self._all.reached_by(self._call.caller) if not row[2].ended]
