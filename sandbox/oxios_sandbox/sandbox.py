"""A sandbox that has been given its grant."""

from __future__ import annotations

import itertools
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from oxios_sandbox import layout, linux
from oxios_sandbox.errors import Changed
from oxios_sandbox.job import Job
from oxios_sandbox.limits import Breach, Meter
from oxios_sandbox.pipes import Pipes
from oxios_sandbox.plan import Plan
from oxios_sandbox.process import Process, describe
from oxios_sandbox.result import Exit, Isolation, Outcome
from oxios_sandbox.shell import Shell, readable
from oxios_sandbox.spec import Command, Spec
from oxios_sandbox.upkeep import Upkeep
from oxios_sandbox.wire import Message

# How long init gets to end the tree and report, before it is killed with it.
_GRACE_SECONDS = 0.3
_THOROUGH_SECONDS = 0.25
_KNOWN = {"LANG": "C.UTF-8", "PATH": layout.PATH, "USER": layout.USER, "LOGNAME": layout.USER}


class Sandbox:
    """Runs one command and ends with it or, if `shared`, runs many until it is closed."""

    def __init__(
        self,
        shell: Shell,
        spec: Spec,
        plan: Plan,
        isolation: Isolation,
        upkeep: Upkeep,
        meter: Meter,
        *,
        shared: bool,
    ) -> None:
        self.spec = spec
        self.plan = plan
        self.isolation = isolation
        self.shared = shared
        # Why the sandbox was ended, once it has been.
        self.cause: Breach | None = None
        # Called when it is ended, perhaps by the monitor's thread. Must not block.
        self.on_kill: Callable[[], None] = lambda: None
        self.on_close: Callable[[], None] = lambda: None
        # Called once a command is on its way.
        self.on_spawn: Callable[[], None] = lambda: None
        # Its `close` has been put off. The monitor then sees to it, in case that never comes.
        self.abandoned = False
        self._shell = shell
        self._lock = threading.RLock()
        self._sending = threading.Lock()
        self._processes: set[Process] = set()
        self._ids = itertools.count()
        self._killed_at = 0.0
        self._empty = self._closed = False
        self._meter = meter
        self._upkeep = upkeep
        self._next_thorough_check = time.monotonic() + _THOROUGH_SECONDS
        # One for each of the spec's listeners. They are the caller's to close.
        self.listeners = [socket.socket(fileno=fd) for fd in shell.listeners]
        shell.listeners.clear()

    @property
    def cpu_seconds(self) -> float:
        return self._meter.cpu_seconds

    @property
    def empty(self) -> bool:
        """Whether its one command has ended, and everything with it."""
        return self._empty

    def spawn(
        self, command: Command, job: Message | None = None, fds: Sequence[int] = ()
    ) -> Process:
        """`job` and `fds` are for the Wasm worker."""
        cwd = command.cwd or self.spec.view.workspace or self.plan.home
        env = {**_KNOWN, "HOME": self.plan.home, "TMPDIR": self.plan.tmp, "PWD": cwd}
        if command.terminal:
            env["TERM"] = "xterm-256color"
        env = {**env, **self.spec.env, **command.env}
        request: Message = {
            "argv": command.argv,
            "cwd": cwd,
            "env": env,
            "search_path": env["PATH"] if command.search_path is None else command.search_path,
            "terminal": command.terminal,
            "wasm": job,
        }
        if command.streams:
            request["streams"] = (command.streams.targets, command.streams.modes)
        if self.shared:
            self.check(anew=True)
            if self.cause:
                raise Changed(f"the sandbox has ended: {self.cause[1]}", "create another")
        process = (Job if command.streams else Process)(
            self, next(self._ids), command, request, fds
        )
        with self._lock:
            process.cpu_before = self._meter.cpu_seconds
            self._processes.add(process)
            if not self._closed:
                # It only saves time.
                with suppress(OSError):
                    self.on_spawn()
        return process

    def take_pipes(self) -> Pipes:
        return self._shell.take_pipes()

    def tell(self, message: Message, fds: Sequence[int] = ()) -> None:
        with self._sending:
            if not self._closed:
                self._shell.tell(message, fds)

    def stop(self, process: Process, outcome: Outcome, message: str) -> None:
        if not self.shared:
            self.kill(outcome, message)
        elif process.cause is None:
            process.cause = (outcome, message)
            process.signal(signal.SIGKILL)

    def kill(self, outcome: Outcome, message: str) -> None:
        """Ends everything in the sandbox. Does not wait."""
        with self._lock:
            if self.cause or self._closed or self._empty:
                return
            self.cause, self._killed_at = (outcome, message), time.monotonic()
            with suppress(OSError):
                self._shell.control.shutdown(socket.SHUT_WR)
        self.on_kill()

    def check(self, *, anew: bool = False) -> None:
        """The monitor's look at the clocks, the meter and the masks. For `anew`, see Upkeep."""
        if self.abandoned:
            with suppress(OSError):
                self.close()
        now = time.monotonic()
        with self._lock:
            if self._closed or self._empty:
                return
            if self.cause:
                if now > self._killed_at + _GRACE_SECONDS:
                    self._kill_init()
                return
            late = [p for p in self._processes if p.overdue(now)]
        if breach := self._breach(now, anew):
            self.kill(*breach)
        for process in late:
            process.kill(Outcome.TIMED_OUT, f"it timed out after {process.command.timeout:g} s")

    def _breach(self, now: float, anew: bool) -> Breach | None:
        if thorough := now >= self._next_thorough_check:
            self._next_thorough_check = now + _THOROUGH_SECONDS
        try:
            if thorough or anew:
                self._upkeep.restore(anew=anew)
            with self._lock:
                breach = None if self._closed else self._meter.check(thorough)
        except Exception as error:
            breach = (Outcome.FAILED, f"its confinement could not be kept up: {error}")
        with self._lock:
            if self._closed or not self._ending():
                return breach
            # Nothing that is seen of a sandbox that is already going away means anything.
            lost = self._meter.out_of_memory() or (Outcome.FAILED, "the sandbox ended unexpectedly")
        return lost if self.shared else None

    def _ending(self) -> bool:
        # Init says nothing more on this socket, so it is readable only when closed.
        return readable(self._shell.control.fileno(), 0)

    def conclude(self, process: Process, report: Message | None, fds: list[int]) -> Exit:
        """`fds` are the outputs that something still holds open."""
        wall = time.monotonic() - process.started
        if self.shared and fds:
            self.tell({"discard": True}, fds)
        facts = report or {}
        with self._lock:
            self._processes.discard(process)
            self._empty = not self.shared and facts.get("alone", False)
            cause = process.cause or (self.cause if facts.get("alone", True) else None)
            if not self._closed:
                self._meter.read_cpu(facts.get("cpu", 0))
                if cause is None and facts.get("code") != 0:
                    cause = self._meter.out_of_memory(facts.get("code"))
        cpu, memory = self._meter.cpu_seconds - process.cpu_before, facts.get("memory", 0)
        undone = self._upkeep.sweep()
        return Exit(*describe(report, cause), wall, cpu, memory, undone, self._upkeep.warnings())

    def close(self) -> None:
        """Returns once nothing in the sandbox is running. Does not wait if it is `empty`."""
        if not (empty := self._empty):
            self._end()
        self._upkeep.close()
        with self._lock, self._sending:
            if not self._closed:
                self._closed = True
                if not empty:
                    with suppress(OSError):
                        self._meter.read_cpu()
                self.on_close()

    def _end(self) -> None:
        self.kill(Outcome.CANCELLED, "its sandbox was closed")
        with self._lock:
            if self._closed:
                return
            pidfd = os.dup(self._shell.handles[0])
        if not self._empty and not readable(pidfd, _GRACE_SECONDS):
            with suppress(ProcessLookupError):
                linux.pidfd_send_signal(pidfd, signal.SIGKILL)
            readable(pidfd, 30)
        os.close(pidfd)
        self._upkeep.sweep()

    def _kill_init(self) -> None:
        with suppress(ProcessLookupError):
            linux.pidfd_send_signal(self._shell.handles[0], signal.SIGKILL)

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
