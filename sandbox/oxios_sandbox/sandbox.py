"""A sealed sandbox: runs commands, holds them to their limits, and ends everything in it."""

from __future__ import annotations

import itertools
import os
import posixpath
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from oxios_policies.patterns import within
from oxios_sandbox import ids, layout, linux, seccomp
from oxios_sandbox.errors import BadInput, Changed, Unenforceable
from oxios_sandbox.init_handle import InitHandle
from oxios_sandbox.job import Job
from oxios_sandbox.limits import DiskGuard, Meter
from oxios_sandbox.own_files import own_files
from oxios_sandbox.plan import Plan
from oxios_sandbox.process import Cause, Exit, Isolation, Outcome, Process, describe
from oxios_sandbox.reconciler import Reconciler
from oxios_sandbox.spec import Command, OwnFiles, Spec
from oxios_sandbox.watch import Watch
from oxios_sandbox.wire import Message, close_all, readable

# How long init gets to end the tree and report, before it is killed with it.
_GRACE_SECONDS = 0.3
# How long it gets to hear an order to kill. A guest can stall it, by stopping its new child.
_HEARING_SECONDS = 2
_THOROUGH_SECONDS = 0.25
# How often a sandbox in which nothing runs is looked at.
_IDLE_SECONDS = 2
_RECOVERY_SECONDS = 1
_OF_A_USER = ("HOME", "USER", "LOGNAME")


class Sandbox:
    """Runs one command and ends with it or, if `persistent`, runs many until it is closed."""

    def __init__(
        self,
        init: InitHandle,
        spec: Spec,
        plan: Plan,
        isolation: Isolation,
        reconciler: Reconciler,
        meter: Meter,
        on_close: Callable[[], None],
        *,
        persistent: bool,
    ) -> None:
        self.spec = spec
        self.plan = plan
        self.isolation = isolation
        self.persistent = persistent
        # Why the sandbox was ended, once it has been.
        self.cause: Cause | None = None
        # Called when it is ended, perhaps by the monitor's thread. Must not block.
        self.on_kill: Callable[[], None] = lambda: None
        # Called before each command of a persistent one, and at each thorough check. Likewise.
        self.on_look: Callable[[], None] = lambda: None
        # Its `close` has been put off. The monitor then sees to it, in case that never comes.
        self.close_deferred = False
        # Going over its memory ends only its processes, if that is enough.
        self.outlives_memory = False
        self._over_memory_since = 0.0
        self.disk: DiskGuard | None = None
        # By its processes that have ended, on any disk. A guest can keep this low.
        self.written_bytes = 0
        self._init = init
        self._on_close = on_close
        self._lock = threading.RLock()
        self._sending = threading.RLock()
        self._processes: set[Process] = set()
        # For each order to kill: a pipe that init closes on hearing it, and when that is due.
        self._orders: dict[int, tuple[float, Cause]] = {}
        self._ids = itertools.count()
        self._killed_at = self._looked_at = 0.0
        self._empty = self._closed = self._idle = False
        self._meter = meter
        self._reconciler = reconciler
        self._next_thorough_check = time.monotonic() + _THOROUGH_SECONDS
        # Those of the spec's `listeners`, then of its `catch`. They are the caller's to close.
        self.listeners = [socket.socket(fileno=fd) for fd in init.listeners]
        init.listeners.clear()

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
        cwd = self.working_folder(command)
        env = {**self._own_variables(command), "PWD": cwd, **self.spec.env, **command.env}
        request: Message = {
            "argv": command.argv,
            "cwd": cwd,
            "env": dict(command.env) if command.clear_env else env,
            "search_path": env["PATH"] if command.search_path is None else command.search_path,
            "terminal": command.terminal,
            "wasm": job,
            "shell": command.shell,
        }
        if command.user not in ("", "root", "0"):
            given = _OF_A_USER if command.clear_env else {*self.spec.env, *command.env}
            request["user"] = command.user
            request["user_variables"] = [name for name in _OF_A_USER if name not in given]
            request["sudo"] = self.spec.sudo and command.user == self.spec.user
        if command.user:
            self._check_users(command.user)
        if command.streams:
            request["streams"] = (command.streams.targets, command.streams.modes)
        if self.disk and not self.cause and (paths := self.disk.before_command()) is not None:
            request["writable"] = self._writable_but(paths)
            # A file tool sets the mode only of a file that it has made.
            layered = bool(self.spec.overlays or self.spec.has_image) and not job
            request["filter"] = seccomp.no_attributes(layered=layered)
        if self.persistent:
            self._reconciler.begin()
            self.check(anew=True)
            if self.cause:
                raise Changed(f"the sandbox has ended: {self.cause[1]}", "create another")
        process = (Job if command.streams else Process)(
            self, next(self._ids), command, request, fds
        )
        with self._lock:
            process.cpu_before = self._meter.cpu_seconds
            self._processes.add(process)
            if self._idle:
                self._idle, self._next_thorough_check = False, time.monotonic() + _THOROUGH_SECONDS
        if self.disk and "writable" not in request:
            self.disk.after_start()
        return process

    def _writable_but(self, closed: list[str]) -> list[str]:
        """Landlock allows all that is beneath a path, so none may be above a closed one."""
        view = self.spec.view
        shut = [*map(view.shown, closed), *(target for _, target in self.spec.mounts)]
        paths = (*map(view.shown, view.write), "/dev", self.plan.tmp, self.plan.home)
        return [path for path in paths if not any(within(each, path) for each in shut)]

    def working_folder(self, command: Command) -> str:
        spec = self.spec
        if spec.cwd and (command.relative_cwd or not command.cwd):
            return posixpath.normpath(posixpath.join(spec.cwd, command.relative_cwd))
        return command.cwd or spec.view.shown(spec.view.workspace) or self._home

    @property
    def _home(self) -> str:
        if self.spec.view.home and not self.spec.user:
            return self.spec.view.home
        # An image keeps root's own settings there.
        if self.spec.root and self.spec.has_image:
            return "/root"
        return self.spec.user_home or self.plan.home

    def _own_variables(self, command: Command) -> dict[str, str]:
        user = "root" if self.spec.root else self.spec.user or layout.USER
        env = {"LANG": "C.UTF-8", "PATH": layout.PATH, "USER": user, "LOGNAME": user}
        env |= {"HOME": self._home, "TMPDIR": self.plan.tmp}
        if command.terminal:
            env["TERM"] = "xterm-256color"
        if self.spec.has_image and self._home != self.plan.home:
            env["GIT_CONFIG_SYSTEM"] = f"{self.plan.home}/.config/git/config"
        if self.isolation.users == "single":
            env["APT_CONFIG"] = layout.APT_SETTINGS
        return env

    def _check_users(self, user: str) -> None:
        if not self.spec.root:
            raise BadInput(f"cannot run as {user}: this sandbox has no root", "ask for root too")
        if self.isolation.users != "range" and user not in ("root", "0"):
            raise Unenforceable(f"cannot run as {user}: this host offers only one id", ids.REMEDY)

    @contextmanager
    def own_files(self) -> Iterator[OwnFiles]:
        """What a snapshot holds. Guests may go on changing it."""
        with ExitStack() as held:
            with self._lock:
                if self._closed or self.cause:
                    raise Changed("the sandbox has ended", "create another")
                found = own_files(self._init.handles, self.spec, self.plan, held)
            yield found

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        with self._sending:
            if not self._closed:
                self._init.send(message, fds)

    def stop(self, process: Process, outcome: Outcome, message: str) -> None:
        if not self.persistent:
            self.kill(outcome, message)
        elif process.cause is None:
            process.cause = (outcome, message)
            self._order({"signal": int(signal.SIGKILL), "id": process.id}, process.cause)

    def _order(self, message: Message, cause: Cause) -> None:
        """Never waits, since a monitor may call it. If init does not hear, the sandbox ends."""

        def send() -> None:
            try:
                self.send(message, [tell])
            finally:
                os.close(tell)

        with self._lock:
            if self._closed or self.cause:
                return
            heard, tell = os.pipe()
            self._orders[heard] = (time.monotonic() + _HEARING_SECONDS, cause)
            self._idle = False
            room = select.poll()
            room.register(self._init.control, select.POLLOUT)
            # In its turn if at all possible, or it could kill a later command.
            if self._sending.acquire(blocking=False):
                with ExitStack() as held:
                    held.callback(self._sending.release)
                    if room.poll(0):
                        send()
                        return
        threading.Thread(target=send, daemon=True).start()

    def _unheard(self, now: float) -> Cause | None:
        for fd, (due, (outcome, message)) in list(self._orders.items()):
            if readable(fd, 0):
                del self._orders[fd]
                os.close(fd)
            elif now > due:
                return outcome, f"{message}, and the sandbox's init did not answer"
        return None

    def kill(self, outcome: Outcome, message: str) -> None:
        """Ends everything in the sandbox. Does not wait."""
        with self._lock:
            if self.cause or self._closed or self._empty:
                return
            self.cause, self._killed_at = (outcome, message), time.monotonic()
            with suppress(OSError):
                self._init.control.shutdown(socket.SHUT_WR)
        self.on_kill()

    def kill_processes(self, outcome: Outcome, message: str) -> None:
        """A persistent sandbox goes on, with its files."""
        if not self.persistent:
            self.kill(outcome, message)
            return
        with self._lock:
            for process in self._processes:
                process.cause = process.cause or (outcome, message)
        self._order({"kill_all": True}, (outcome, message))

    def open_files(self, *, tools: bool = True) -> list[tuple[os.stat_result, bool]]:
        with self._lock:
            if self._closed or self._empty:
                return []
            watch = Watch(self._init.root, self._init.pid)
        return watch.open_files(tools=tools)

    def check(self, *, anew: bool = False) -> None:
        """The monitor's look at the clocks, the meter and the masks. For `anew`, see Reconciler."""
        if self.close_deferred:
            with suppress(OSError):
                self.close()
        now = time.monotonic()
        if self._idle and not (anew or self.cause) and now < self._next_thorough_check:
            return
        with self._lock:
            if self._closed or self._empty:
                return
            if self.cause:
                if now > self._killed_at + _GRACE_SECONDS:
                    self._kill_init()
                return
            overdue = [p for p in self._processes if p.overdue(now)]
            unheard = self._unheard(now) if self._orders else None
        if unheard:
            self.kill(*unheard)
        elif not (cause := self._cause_to_kill(now, anew)):
            self._over_memory_since = 0
        elif self._outlives(cause):
            self._over_memory_since = self._over_memory_since or now
            self.kill_processes(*cause)
        else:
            self.kill(*cause)
        with self._lock:
            if self._looked_at == now and self.persistent and not (self._closed or self._processes):
                self._idle = self._reconciler.is_idle()
                self._next_thorough_check += _IDLE_SECONDS * self._idle
        for process in overdue:
            process.kill(Outcome.TIMED_OUT, f"it timed out after {process.command.timeout:g} s")

    def _outlives(self, cause: Cause | None) -> bool:
        with self._lock:
            if not (self.outlives_memory and cause and cause[0] is Outcome.OUT_OF_MEMORY):
                return False
            # Then it is the sandbox's files that take the room.
            lasting = 0 < self._over_memory_since < time.monotonic() - _RECOVERY_SECONDS
            if lasting or self._closed or self._init.has_ended():
                return False
            self._meter.forget_kills()
            return True

    def _cause_to_kill(self, now: float, anew: bool) -> Cause | None:
        if thorough := now >= self._next_thorough_check:
            self._looked_at, self._next_thorough_check = now, now + _THOROUGH_SECONDS
        try:
            if thorough or anew:
                self._reconciler.restore(anew=anew)
                self.on_look()
            with self._lock:
                cause = None if self._closed else self._meter.check(thorough)
        except Exception as error:
            cause = (Outcome.FAILED, f"its confinement could not be kept up: {error}")
        with self._lock:
            if self._closed or not self._init.has_ended():
                return cause
            # Nothing that is seen of a sandbox that is already going away means anything.
            lost = self._meter.out_of_memory() or (Outcome.FAILED, "the sandbox ended unexpectedly")
        return lost if self.persistent else None

    def conclude(self, process: Process, report: Message | None, fds: list[int]) -> Exit:
        """`fds` are the outputs that something still holds open."""
        wall = time.monotonic() - process.started
        if self.persistent and fds:
            self.send({"discard": True}, fds)
        facts = report or {}
        with self._lock:
            self._processes.discard(process)
            self.written_bytes = max(self.written_bytes, facts.get("written", 0))
            self._empty = not self.persistent and facts.get("alone", False)
            cause = process.cause or (self.cause if facts.get("alone", True) else None)
            if not self._closed:
                self._meter.read_cpu(facts.get("cpu", 0))
                if cause is None and facts.get("code") != 0:
                    cause = self._meter.out_of_memory(facts.get("code"))
                    self._outlives(cause)
        cpu, memory = self._meter.cpu_seconds - process.cpu_before, facts.get("memory", 0)
        return self.swept(Exit(*describe(report, cause), wall, cpu, memory), ended=True)

    def read_cpu(self) -> float:
        """`cpu_seconds`, without waiting for the monitor's next look."""
        with self._lock, suppress(OSError):
            if not self._closed:
                self._meter.read_cpu()
        return self.cpu_seconds

    def swept(self, exit: Exit, *, ended: bool = False) -> Exit:
        """The checks that follow a command, or a request to one that goes on."""
        undone = tuple(map(self.spec.view.respelled, self._reconciler.sweep(ended=ended)))
        exit = replace(exit, undone=undone, warnings=self._reconciler.warnings())
        if self.spec.view.volume:
            exit = replace(exit, message=self.spec.view.respelled(exit.message))
        return self.disk.after_command(exit) if self.disk else exit

    def close(self) -> None:
        """Returns once nothing in the sandbox is running. Does not wait if it is `empty`."""
        if not (empty := self._empty):
            self._end()
        self._reconciler.close()
        with self._lock, self._sending:
            if not self._closed:
                self._closed = True
                close_all(self._orders)
                if not empty:
                    with suppress(OSError):
                        self._meter.read_cpu()
                self._on_close()

    def _end(self) -> None:
        self.kill(Outcome.CANCELLED, "its sandbox was closed")
        with self._lock:
            if self._closed:
                return
            pidfd = os.dup(self._init.handles[0])
        if not self._empty and not readable(pidfd, _GRACE_SECONDS):
            with suppress(ProcessLookupError):
                linux.pidfd_send_signal(pidfd, signal.SIGKILL)
            readable(pidfd, 30)
        os.close(pidfd)
        self._reconciler.sweep(ended=True)

    def _kill_init(self) -> None:
        with suppress(ProcessLookupError):
            linux.pidfd_send_signal(self._init.handles[0], signal.SIGKILL)

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
