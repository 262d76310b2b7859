"""The kernel's handle on a launcher, the process that forks each sandbox's init."""

from __future__ import annotations

import importlib.util
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from oxios_sandbox import cgroup, ids, linux, wire
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.init_handle import SLOW_SECONDS, START_SECONDS, InitHandle
from oxios_sandbox.inside.leftovers import new_name
from oxios_sandbox.placement import Placement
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

    def fork(self, scratch_in: str = "") -> InitHandle:
        """Asks for a sandbox with no grant. Does not wait for it."""
        name, scratch_in = new_name(), scratch_in or self._settings["scratch"]
        scratch = scratch_in and f"{scratch_in}/{name}"
        with self._lock:
            if self._closed:
                raise SandboxError("the kernel is stopping")
            if self._process is None or self._process.poll() is not None:
                self._start()
            ours, theirs = socket.socketpair()
            # If the launcher has just died, the sandbox is found lost when it is awaited.
            with theirs, suppress(ConnectionError):
                self._send({"make": name, "scratch": scratch}, [theirs.fileno()])
            groups = cgroup.beneath(self._groups, name)
        return InitHandle(name, ours, groups, scratch)

    def amend(self, init: InitHandle, operations: list[Any]) -> None:
        """Carries out more of a plan's operations in a sandbox that is already running."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._lock:
                fds = [theirs.fileno(), *init.handles[2:]]
                self._send({"amend": operations}, fds)
            if not readable(ours.fileno(), SLOW_SECONDS):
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
        if waited > min(timeout or START_SECONDS, START_SECONDS) and (state := self._stuck()):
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
        deadline = time.monotonic() + START_SECONDS
        while not room.poll(SLOW_SECONDS * 1000):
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
