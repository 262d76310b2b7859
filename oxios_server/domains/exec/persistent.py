"""A persistent sandbox: a thread keeps it until it is closed or killed."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack

from oxios_sandbox.process import Outcome
from oxios_server.core import log
from oxios_server.core.account import Account
from oxios_server.runtime.metered import Extras, MeteredSandbox
from oxios_server.runtime.runner import Runner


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
