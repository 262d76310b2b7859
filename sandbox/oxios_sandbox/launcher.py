"""The kernel's handle on one launcher process, which is started again if it dies."""

from __future__ import annotations

import importlib.util
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from oxios_sandbox import cgroup, wire
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.inside.leftovers import new_name
from oxios_sandbox.shell import Shell, readable
from oxios_sandbox.wire import Message

_BOOT = (
    "import sys; sys.path += sys.argv[2:]; "
    "from oxios_sandbox.inside.launcher import main; main(int(sys.argv[1]))"
)
_AMEND_SECONDS = 5


def _import_root(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise SandboxError(f"{package} is not installed")
    return os.path.dirname(os.path.dirname(spec.origin))


class Launcher:
    def __init__(self, settings: Message) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._preloaded: set[str] = set()
        self._closed = False

    def order(self) -> Shell:
        """Asks for a sandbox with no grant. Does not wait for it."""
        name = new_name()
        with self._lock:
            if self._closed:
                raise SandboxError("the kernel is stopping")
            if self._process is None or self._process.poll() is not None:
                self._start()
            ours, theirs = socket.socketpair()
            # If the launcher has just died, the order is found lost when it is awaited.
            with theirs, suppress(ConnectionError):
                wire.order(self._channel, {"make": name}, [theirs.fileno()])
        scratch = self._settings["scratch"] and f"{self._settings['scratch']}/{name}"
        return Shell(name, ours, cgroup.beneath(self._settings["cgroups"], name), scratch)

    def amend(self, shell: Shell, operations: list[Any]) -> None:
        """Carries out more of a plan's operations in a sandbox that is already running."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._lock:
                fds = [theirs.fileno(), *shell.handles[2:]]
                wire.order(self._channel, {"amend": operations}, fds)
            reply = wire.next_reply(ours)[0] if readable(ours.fileno(), _AMEND_SECONDS) else None
        if reply is None or "error" in reply:
            raise SandboxError(reply["error"] if reply else "the launcher did not answer")

    def preload(self, path: str, metered: bool) -> None:
        """Only saves time, and only for the sandboxes that a running launcher has yet to make."""
        with self._lock, suppress(OSError):
            if self._process and path not in self._preloaded:
                self._preloaded.add(path)
                wire.order(self._channel, {"preload": [path, metered]})

    def release(self, shell: Shell) -> None:
        shell.close()
        with self._lock, suppress(OSError):
            wire.order(self._channel, {"release": shell.name})

    def close(self) -> None:
        """Returns once the launcher has killed and cleared away every sandbox."""
        with self._lock:
            self._closed = True
            self._stop()

    def _start(self) -> None:
        self._stop()
        self._preloaded.clear()
        packages = ["oxios_sandbox", *(["wasmtime"] if self._settings["wasm"] else [])]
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
        wire.order(self._channel, self._settings)

    def _stop(self) -> None:
        if self._process:
            self._channel.close()
            self._process.wait()
