"""A persistent sandbox: a thread keeps it until it is closed or killed."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack

from oxios.errors import Conflict
from oxios_sandbox.process import Outcome
from oxios_server.core import log
from oxios_server.core.account import Account
from oxios_server.runtime.command import within_limit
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
        # How long it may live, from `_began` on the monotonic clock.
        self.seconds, self._began = math.inf, time.monotonic()
        self._woken = threading.Event()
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
        self.created, self._began, self.seconds = time.time(), time.monotonic(), seconds or math.inf
        threading.Thread(target=self._keep, daemon=True).start()

    def end_in(self, seconds: float) -> None:
        life = time.monotonic() - self._began + seconds
        within_limit(life, self._runner.grant, "timeout_seconds", None)
        with self._changing:
            if self.ended:
                raise Conflict("the sandbox has ended", remedy="create another")
            self.seconds = life
        self._woken.set()

    def _on_kill(self) -> None:
        self._killed.set()
        self._woken.set()

    def _begin(self) -> None:
        self._open(self._extras)

    def _open(self, extras: Extras) -> None:
        self.box = self._runner.open(extras, persistent=True)
        self.box.sandbox.on_kill = self._on_kill
        if self.box.sandbox.cause:
            self._killed.set()

    @property
    def _left(self) -> float:
        return max(0, self._began + self.seconds - time.monotonic())

    def _await_end(self) -> None:
        while not self.ended:
            self._woken.wait(min(self._left, threading.TIMEOUT_MAX))
            self._woken.clear()
            # Under the lock, so that `end_in` either moves the end or is told that it is too late.
            with self._changing:
                if not self._left:
                    late = f"its sandbox timed out after {self.seconds:g} s"
                    self.box.sandbox.kill(Outcome.TIMED_OUT, late)
                    return

    def _keep(self) -> None:
        self._await_end()
        with self._runner.work, self._changing:
            sandbox = self.box.sandbox
            try:
                with self._held:
                    self.box.close()
                outcome, cpu = (
                    sandbox.cause[0].name.lower() if sandbox.cause else "",
                    sandbox.cpu_seconds,
                )
                facts = self.box.recording_facts
                self._account.record("sandbox.end", outcome=outcome, cpu_seconds=cpu, **facts)
            except Exception:
                log.failure("a persistent sandbox could not be settled")

    @property
    def ended(self) -> bool:
        return self._killed.is_set()

    def current(self) -> MeteredSandbox:
        with self._changing:
            return self.box

    def close(self) -> None:
        # Under the lock, or a commit or a reset could put another in its place first.
        with self._changing:
            self.box.sandbox.kill(Outcome.CANCELLED, "its sandbox was closed")
        self._runner.work.finished.wait()
