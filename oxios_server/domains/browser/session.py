"""One token's browser: a sandbox with the worker in it. Whatever the worker says is untrusted."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from oxios.errors import DeadlineExceeded, Unavailable
from oxios_sandbox.process import STDOUT, Outcome
from oxios_sandbox.spec import Command
from oxios_server.core import log
from oxios_server.core.account import Account
from oxios_server.core.work import Work
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.run import Run
from oxios_server.runtime.runner import Runner

if TYPE_CHECKING:
    from oxios_sandbox.egress import Refusal

MAX_REPLY_BYTES = 8 << 20
_START_SECONDS = 60
# For the worker to notice a hung page and replace it, before the whole browser is killed.
_RECOVERY_SECONDS = 10
_POLL_SECONDS = 0.05
_TAIL_BYTES = 400
_AGAIN = "navigate again to start a new one"


class Session:
    def __init__(
        self,
        runner: Runner,
        command: Command,
        extras: Extras,
        account: Account,
        idle: float,
        sandbox_id: str = "",
    ) -> None:
        # The one that is its localhost, if any.
        self.sandbox_id = sandbox_id
        runner = runner.detached()
        with ExitStack() as failing:
            failing.callback(runner.work.finish)
            self._box = runner.open(extras)
            failing.callback(self._box.close)
            self._run = Run(self._box.sandbox.spawn(command), self._box, account)
            failing.pop_all()
        self._work = runner.work
        self._idle = idle
        self._turn = threading.Lock()
        self._answered = threading.Event()
        self._reply: bytes | None = None
        # The worker's first line says that it has started.
        self._expected, self._ready = True, False
        self.used_at = time.monotonic()
        # Why it ended, once it has been told to or has done so.
        self.ending = ""
        for job in (self._pump, self._watch_idling):
            threading.Thread(target=job, name="oxios-browser", daemon=True).start()

    @contextmanager
    def turn(self, work: Work) -> Iterator[None]:
        """Calls take turns, since they share a page."""
        while not self._turn.acquire(timeout=_POLL_SECONDS):
            work.check()
        try:
            yield
        finally:
            self.used_at = time.monotonic()
            self._turn.release()

    def ask(self, call: dict[str, Any], seconds: float, work: Work) -> bytes:
        """Only during a turn."""
        if not self._ready:
            self._await(time.monotonic() + _START_SECONDS, work)
            self._ready = True
        # A file that should be hidden may have appeared since the last call.
        self._box.sandbox.check(anew=True)
        deadline = time.monotonic() + seconds + _RECOVERY_SECONDS
        self._answered.clear()
        self._reply, self._expected = None, True
        line = json.dumps({**call, "seconds": seconds}).encode() + b"\n"
        self._run.process.write(line, lambda: bool(work.stopped) or time.monotonic() > deadline)
        # Again, since rendering may have joined up a secret that the proxy saw in pieces.
        return self._run.scrub(self._await(deadline, work))

    def refusals(self) -> list[Refusal]:
        """What the proxy has refused since this was last asked."""
        return self._box.egress.take_refusals() if self._box.egress else []

    def end(self, why: str) -> None:
        """Does not wait."""
        self.ending = self.ending or why
        self._run.process.kill(Outcome.CANCELLED, why)

    def retire(self, why: str, unused_for: float = 0) -> bool:
        """Ends it, unless it is in use."""
        if not self._turn.acquire(blocking=False):
            return False
        try:
            if due := time.monotonic() - self.used_at >= unused_for:
                self.end(why)
            return due
        finally:
            self._turn.release()

    def wait(self) -> None:
        self._work.finished.wait()

    def _await(self, deadline: float, work: Work) -> bytes:
        while not self._answered.wait(_POLL_SECONDS) and not self._work.finished.is_set():
            # Either way its reply would come during the next call, so the browser cannot be kept.
            if work.stopped:
                self.end("a call to it was cancelled")
                work.check()
            if time.monotonic() > deadline:
                self.end("it stopped responding")
                self.wait()
                raise DeadlineExceeded("the browser stopped responding", remedy=_AGAIN)
        if self._reply is None:
            self._work.check()
            if not self._ready:
                raise Unavailable(f"the browser did not start: {self.ending}")
            raise Unavailable(f"the browser ended: {self.ending}", remedy=_AGAIN)
        reply, self._reply = self._reply, None
        return reply

    def _watch_idling(self) -> None:
        while not self._work.finished.wait(
            max(self.used_at + self._idle - time.monotonic(), min(self._idle, 1))
        ):
            self.retire(f"it was idle for {self._idle:g} s", self._idle)

    def _pump(self) -> None:
        cause = "the kernel lost it"
        try:
            with self._run:
                errors = self._read()
                cause = self._run.result().message or errors or "it crashed"
        except Exception:
            log.failure("a browser's output was lost")
        finally:
            self.ending = self.ending or cause
            self._work.finish()

    def _read(self) -> str:
        """Hands over each reply. Returns the last of the error output."""
        line, errors = bytearray(), b""
        for stream, data in self._run.output():
            if stream != STDOUT:
                errors = (errors + data)[-_TAIL_BYTES:]
            elif not self._expected or len(line) + len(data) > MAX_REPLY_BYTES:
                self._expected = False
                self.end("it sent more than it was asked for")
            else:
                line += data
                if data.endswith(b"\n"):
                    self._reply, self._expected = bytes(line), False
                    line.clear()
                    self._answered.set()
        return " ".join(errors.decode(errors="replace").split())
