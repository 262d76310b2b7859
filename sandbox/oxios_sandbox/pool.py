"""The kernel's handle on one launcher, and the sandboxes that it has made ahead of need.

A warm sandbox has its namespaces and the system's folders, and no grant. It is used once.
"""

from __future__ import annotations

import importlib.util
import os
import select
import socket
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from oxios_sandbox import cgroup, wire
from oxios_sandbox.errors import Lost, SandboxError
from oxios_sandbox.inside.leftovers import new_name
from oxios_sandbox.wire import Message

_BOOT = (
    "import sys; sys.path += sys.argv[2:]; "
    "from oxios_sandbox.inside.launcher import main; main(int(sys.argv[1]))"
)
_START_SECONDS = 60
_AMEND_SECONDS = 5


@dataclass
class Shell:
    """A sandbox with no grant yet."""

    name: str
    control: socket.socket
    groups: cgroup.Groups
    scratch: str
    # Init's pid as it sees it, and descriptors for it and its root and namespaces, if any.
    pid: int = 0
    handles: list[int] = field(default_factory=list)

    @property
    def root(self) -> str:
        """The sandbox's root as the kernel reaches it, or empty with no namespaces."""
        return f"/proc/self/fd/{self.handles[1]}" if len(self.handles) > 1 else ""


def _import_root(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise SandboxError(f"{package} is not installed")
    return os.path.dirname(os.path.dirname(spec.origin))


class Pool:
    def __init__(self, settings: Message) -> None:
        self._settings = settings
        self._lock = threading.RLock()
        self._warm: deque[Shell] = deque()
        self._launcher: subprocess.Popen[bytes] | None = None
        self._preloaded: set[str] = set()
        self._closed = False
        # Linux signals here when anything is mounted or unmounted.
        self._mountinfo = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._mounts = select.poll()
        self._mounts.register(self._mountinfo, select.POLLPRI)
        self._etc_version = os.stat("/etc").st_mtime_ns

    def fill(self, size: int) -> None:
        with self._lock, suppress(SandboxError):
            while len(self._warm) < size:
                self._warm.append(self._order())

    def amend(self, shell: Shell, operations: list[Any]) -> None:
        """Carries out more of a plan's operations in a sandbox that is already running."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._lock:
                wire.send(
                    self._channel, {"amend": operations}, [theirs.fileno(), *shell.handles[2:]]
                )
            reply = wire.receive(ours)[0] if readable(ours.fileno(), _AMEND_SECONDS) else None
        if reply is None or "error" in reply:
            raise SandboxError(reply["error"] if reply else "the launcher did not answer")

    def preload(self, path: str, metered: bool) -> None:
        """Only saves time, and only for the sandboxes that a running launcher has yet to make."""
        with self._lock, suppress(OSError):
            if self._launcher and path not in self._preloaded:
                self._preloaded.add(path)
                wire.send(self._channel, {"preload": [path, metered]})

    def release(self, shell: Shell) -> None:
        shell.control.close()
        wire.close_all(shell.handles)
        with self._lock, suppress(OSError):
            wire.send(self._channel, {"release": shell.name})

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._discard_warm()
            self._stop_launcher()
            os.close(self._mountinfo)

    def take(self, *, fresh: bool = False) -> Shell:
        """A ready sandbox, which sees the host as one made this moment would. Raises Lost."""
        with self._lock:
            etc_version = os.stat("/etc").st_mtime_ns
            if self._mounts.poll(0) or fresh or etc_version != self._etc_version:
                self._etc_version = etc_version
                self._discard_warm()
            shell = self._warm.popleft() if self._warm else self._order()
        ready, shell.handles = None, []
        if readable(shell.control.fileno(), _START_SECONDS):
            ready, shell.handles = wire.receive(shell.control)
        if ready and "error" in ready:
            self.release(shell)
            raise SandboxError(ready["error"])
        if ready is None or readable(shell.handles[0], 0):
            self.release(shell)
            raise Lost("the launcher made no sandbox")
        shell.pid = ready["pid"]
        return shell

    def _order(self) -> Shell:
        if self._closed:
            raise SandboxError("the kernel is stopping")
        if self._launcher is None or self._launcher.poll() is not None:
            self._start_launcher()
        name = new_name()
        ours, theirs = socket.socketpair()
        # If the launcher has just died, the order is found lost when it is taken.
        with theirs, suppress(ConnectionError):
            wire.send(self._channel, {"make": name}, [theirs.fileno()])
        scratch = self._settings["scratch"] and f"{self._settings['scratch']}/{name}"
        return Shell(name, ours, cgroup.beneath(self._settings["cgroups"], name), scratch)

    def _discard_warm(self) -> None:
        while self._warm:
            self.release(self._warm.pop())

    def _start_launcher(self) -> None:
        self._stop_launcher()
        self._preloaded.clear()
        packages = ["oxios_sandbox", *(["wasmtime"] if self._settings["wasm"] else [])]
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._launcher = subprocess.Popen(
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
        wire.send(self._channel, self._settings)

    def _stop_launcher(self) -> None:
        if self._launcher:
            self._channel.close()
            self._launcher.wait()


def readable(fd: int, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))
