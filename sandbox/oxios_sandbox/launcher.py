"""The kernel's handles on a launcher process, and on each init that it forks."""

from __future__ import annotations

import importlib.util
import os
import select
import signal
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from oxios_policies.patterns import within_any
from oxios_sandbox import cgroup, ids, layout, linux, wire
from oxios_sandbox.errors import Changed, Lost, SandboxError
from oxios_sandbox.inside.leftovers import new_name
from oxios_sandbox.inside.mounts import EMPTY_FILE, HIDDEN_LINK
from oxios_sandbox.linux import open_exact
from oxios_sandbox.masks import Masks
from oxios_sandbox.placement import Placement
from oxios_sandbox.plan import Plan
from oxios_sandbox.spec import View
from oxios_sandbox.wire import Message, readable

_BOOT = (
    "import sys; sys.path += sys.argv[2:]; "
    "from oxios_sandbox.inside.launcher import main; main(int(sys.argv[1]))"
)
_FOR_FILE_TOOLS = ("oxios_policies", "chardet", "pathspec", "re2", "ahocorasick")
_AMEND_SECONDS = 5
_STOP_SECONDS = 30
# The states in /proc/PID/stat from which a signal cannot bring a process back.
_STUCK = {b"t": "is held by a debugger", b"D": "is frozen, or waiting for a disk"}
_START_SECONDS = 60
# How long a wait lasts before its cause is looked into, and again after that.
_SLOW_SECONDS = 0.25
# Hears how long a sandbox has been waited for, and may raise.
OnWait = Callable[[float], None]


class Stalled(SandboxError):
    """The launcher is alive and does nothing, so a second try would fare no better."""


def _import_root(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise SandboxError(f"{package} is not installed")
    return os.path.dirname(os.path.dirname(spec.origin))


class Launcher:
    """The kernel's end of one launcher, which is started again if it dies."""

    def __init__(self, settings: Message, placement: Placement) -> None:
        self._settings = settings
        self._placement = placement
        self._groups: cgroup.Groups = {}
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._preloaded: set[str] = set()
        self._closed = False

    def fork(self) -> InitHandle:
        """Asks for a sandbox with no grant. Does not wait for it."""
        name = new_name()
        with self._lock:
            if self._closed:
                raise SandboxError("the kernel is stopping")
            if self._process is None or self._process.poll() is not None:
                self._start()
            ours, theirs = socket.socketpair()
            # If the launcher has just died, the sandbox is found lost when it is awaited.
            with theirs, suppress(ConnectionError):
                self._send({"make": name}, [theirs.fileno()])
            groups = cgroup.beneath(self._groups, name)
        scratch = self._settings["scratch"] and f"{self._settings['scratch']}/{name}"
        return InitHandle(name, ours, groups, scratch)

    def amend(self, init: InitHandle, operations: list[Any]) -> None:
        """Carries out more of a plan's operations in a sandbox that is already running."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._lock:
                fds = [theirs.fileno(), *init.handles[2:]]
                self._send({"amend": operations}, fds)
            if not readable(ours.fileno(), _SLOW_SECONDS):
                self._resume()
            reply = wire.receive_reply(ours)[0] if readable(ours.fileno(), _AMEND_SECONDS) else None
        if reply is None or "error" in reply:
            raise SandboxError(reply["error"] if reply else "the launcher did not answer")

    def preload(self, path: str, metered: bool) -> None:
        """Only saves time, and only for the sandboxes that a running launcher has yet to make."""
        with self._lock, suppress(OSError, Stalled):
            if self._process and path not in self._preloaded:
                self._preloaded.add(path)
                self._send({"preload": [path, metered]})

    def release(self, init: InitHandle) -> None:
        init.close()
        with self._lock, suppress(OSError, Stalled):
            self._send({"release": init.name})

    def check_stalled(self, waited: float, timeout: float | None) -> None:
        """For when a sandbox is late. Raises Stalled if the launcher is why, and time is up."""
        self._resume()
        with self._lock, suppress(OSError):
            self._send({"resume": True})
        if waited > min(timeout or _START_SECONDS, _START_SECONDS) and (state := self._stuck()):
            raise self._stalled(state)

    def close(self) -> None:
        """Returns once the launcher has killed and cleared away every sandbox."""
        with self._lock:
            self._closed = True
            self._stop()

    def _send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """A launcher that reads nothing must not hold the lock for ever."""
        if self._channel.fileno() < 0:
            raise ConnectionError("the launcher has ended")
        room = select.poll()
        room.register(self._channel, select.POLLOUT)
        deadline = time.monotonic() + _START_SECONDS
        while not room.poll(_SLOW_SECONDS * 1000):
            self._resume()
            if (state := self._stuck()) == _STUCK[b"t"] or time.monotonic() > deadline:
                raise self._stalled(state or "does not answer")
        wire.send_request(self._channel, message, fds)

    def _resume(self) -> None:
        """Undoes a SIGSTOP. Its group has the inits of the full tier, and never a guest."""
        if (process := self._process) and process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGCONT)

    def _stuck(self) -> str:
        assert self._process
        with suppress(OSError), open(f"/proc/{self._process.pid}/stat", "rb") as status:
            return _STUCK.get(status.read().rpartition(b")")[2].split()[0], "")
        return ""

    def _stalled(self, state: str) -> Stalled:
        assert self._process
        pid = self._process.pid
        return Stalled(
            f"no sandbox could be made: the launcher, process {pid}, {state}",
            f"let it go on, or end it and its commands with `kill -KILL {pid}` to get a new one",
        )

    def _start(self) -> None:
        self._stop()
        self._preloaded.clear()
        packages = ["oxios_sandbox", *(["wasmtime"] if self._settings["wasm"] else [])]
        packages += _FOR_FILE_TOOLS if self._settings["file_tools"] else ()
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, str(theirs.fileno())]
                + [_import_root(package) for package in packages],
                # Every sandbox starts as a copy of this process, so it gets none of our secrets.
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            # While its interpreter starts.
            self._groups = self._placement.place(self._process.pid)
            wire.send_request(self._channel, {**self._settings, "cgroups": self._groups})
            if self._settings["users"] == "range":
                ids.admit(self._process.pid, self._channel, ids.id_range())
        except SandboxError:
            self._stop()
            raise

    def _stop(self) -> None:
        if self._process:
            self._channel.close()
            self._resume()
            # Popen's own timeout would poll, and delay every exit.
            if self._process.poll() is None:
                pidfd = linux.pidfd_open(self._process.pid)
                if not readable(pidfd, 0 if self._stuck() == _STUCK[b"t"] else _STOP_SECONDS):
                    self._process.kill()
                os.close(pidfd)
            self._process.wait()


class InitHandle:
    """The kernel's end of one sandbox's init, from the request to fork it until its release."""

    def __init__(self, name: str, control: socket.socket, groups: cgroup.Groups, scratch: str):
        self.name = name
        self.control = control
        self.groups = groups
        self.counters = cgroup.Counters(groups)
        self.scratch = scratch
        # Once sealed: its pid as it sees it, and descriptors for it and, if it has them, its root,
        # its mount namespace and its layout.CLOSED.
        self.pid = 0
        self.handles: list[int] = []
        # The listening sockets that it made.
        self.listeners: list[int] = []
        # Holds each pinned path, so that no other can take its inode number.
        self._pins: dict[str, int] = {}
        # Those that are not folders. Each can be unlinked, which drops its mount, and linked again.
        self._linked: list[str] = []
        self._compared = False
        self._view = View()

    @property
    def root(self) -> str:
        """The sandbox's root as the kernel reaches it, or empty with no namespaces."""
        return f"/proc/self/fd/{self.handles[1]}" if len(self.handles) > 1 else ""

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """If init is gone, whoever waits for its answer finds that out."""
        with suppress(ConnectionError):
            wire.send_request(self.control, message, fds)

    def seal(self, plan: Plan, *, persistent: bool) -> None:
        self._view = plan.view
        self.send({**plan.request, "persistent": persistent, "ahead": False}, plan.fds)

    def seal_ahead(self, plan: Plan) -> None:
        self._view = plan.view
        inner = [p for p in plan.roots if within_any(os.path.dirname(p), plan.roots)]
        for path in {*plan.masks.pinned, *inner}:
            self._pins[path] = open_exact(path, os.O_PATH | os.O_NOFOLLOW)
            if not stat.S_ISDIR(os.fstat(self._pins[path]).st_mode):
                self._linked.append(path)
        self.send({**plan.request, "persistent": False, "ahead": True})

    def has_answered(self) -> bool:
        """If so, `await_sealed` does not wait."""
        return bool(self.handles) or readable(self.control.fileno(), 0)

    def await_sealed(self, on_wait: OnWait = lambda seconds: None) -> None:
        """Raises Lost if the sandbox has died."""
        if not self.handles:
            start = time.monotonic()
            while not readable(self.control.fileno(), _SLOW_SECONDS):
                on_wait(waited := time.monotonic() - start)
                if waited > _START_SECONDS:
                    raise Lost(f"the sandbox was not ready after {_START_SECONDS} s")
            self._read_answer()
        if not self.handles or self.has_ended():
            raise Lost("the sandbox ended before its command")

    def has_ended(self) -> bool:
        # A sealed init says nothing more on this socket, so it is readable only when closed.
        return readable(self.control.fileno(), 0)

    def _read_answer(self) -> None:
        reply, fds = wire.receive_reply(self.control)
        if reply and len(fds) < reply.get("handles", 0):
            wire.close_all(fds)
            raise Lost("the kernel has too many open files")
        self.handles, self.listeners = fds[:4], fds[4:]
        if reply and "error" in reply:
            raise (Changed if reply.get("changed") else SandboxError)(reply["error"])
        self.pid = reply["pid"] if reply else 0

    def is_current(self, plan: Plan) -> bool:
        """Whether a sandbox that was sealed ahead shows what one sealed now would."""
        try:
            for path in self._linked:
                if os.readlink(f"/proc/self/fd/{self._pins[path]}") != path:
                    return False
            # Once is enough: the files are held from here on, and the plan's key names them.
            self._compared = self._compared or self._has_files_of(plan)
            return self._compared and self.unmasked(plan.masks) == ((), ())
        except OSError:
            return False

    def _has_files_of(self, plan: Plan) -> bool:
        inside = {path: os.lstat(self.root + seen) for seen, path in plan.sources.items()}
        inside |= {path: os.fstat(fd) for path, fd in self._pins.items()}
        return all(plan.reads.status(path) == found[:3] for path, found in inside.items())

    def unmasked(self, masks: Masks) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The hidden paths, and the protected ones, that have no mask on them in the sandbox."""
        hidden = tuple(path for path in masks.hidden if self._exposed(path, self._covers))
        return hidden, tuple(path for path in masks.protected if self._exposed(path, ()))

    @cached_property
    def _covers(self) -> tuple[tuple[int, ...], ...]:
        """The inodes and devices of what hides a file, and a folder."""
        return tuple(os.lstat(self.root + p)[1:3] for p in (HIDDEN_LINK, EMPTY_FILE, layout.EMPTY))

    def _exposed(self, path: str, covers: tuple[tuple[int, ...], ...]) -> bool:
        path = self._view.shown(path)
        try:
            fd = open_exact(path[1:], os.O_PATH | os.O_NOFOLLOW, beneath=self.handles[1])
        except FileNotFoundError:
            return False
        except PermissionError:
            # The guest has closed a folder above it, so it cannot be vouched for.
            return True
        try:
            if covers:
                return os.fstat(fd)[1:3] not in covers
            return not os.fstatvfs(fd).f_flag & os.ST_RDONLY
        finally:
            os.close(fd)

    def close(self) -> None:
        wire.close_all([*self.handles, *self.listeners, *self._pins.values()])
        self.counters.close()
        self.control.close()
