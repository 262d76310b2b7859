"""The other kernels that share this home.

Each listens on a socket in `run/`. Connecting is the whole request: look for revoked work, stop it,
and say how much there was. It carries no authority, since the revocations are read from the store.
Sending a byte also says that the ledger has changed.
"""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from oxios.errors import OxiosError, Unavailable
from oxios_server.authority.work import Registry, wait_for
from oxios_server.home import Home

_SUFFIX = ".peer"
_ANSWER_SECONDS = 15


class Peers:
    def __init__(self, home: Home, registry: Registry) -> None:
        self.id = os.urandom(8).hex()
        self.on_nudge: Callable[[], object] = lambda: None
        self._registry = registry
        self._fd = os.open(home.folder("run"), os.O_RDONLY)
        # Short enough for a socket's path, however long the home's is.
        self._folder = f"/proc/{os.getpid()}/fd/{self._fd}"
        self._listener = socket.socket(socket.AF_UNIX)
        # Named only once it listens, or another kernel would take it for dead.
        self._listener.bind(f"{self._folder}/{self.id}")
        self._listener.listen(128)
        os.rename(f"{self._folder}/{self.id}", self._socket_of(self.id))
        threading.Thread(target=self._serve, name="oxios-peers", daemon=True).start()

    @property
    def private_address(self) -> str:
        """Where an embedded kernel serves."""
        return f"unix:{self._folder}/{self.id}.sock"

    def alive(self, kernel: str) -> bool:
        if kernel == self.id:
            return True
        connection = self._connect(kernel)
        if connection:
            connection.close()
        return connection is not None

    def sweep(self) -> None:
        for kernel in self._others():
            self.alive(kernel)

    def nudge(self) -> None:
        """Does not wait."""
        for connection in filter(None, map(self._connect, self._others())):
            with connection, suppress(OSError):
                connection.sendall(b"!")

    def stop_revoked(self) -> int:
        """Stops revoked work on every kernel of the home, and waits. Returns how much."""
        here = self._registry.stop_revoked()
        connections = [c for c in map(self._connect, self._others()) if c]
        answers = [_answer(connection) for connection in connections]
        if not wait_for(here) or None in answers:
            raise Unavailable(
                "the token is revoked, but some of its work has not stopped yet",
                remedy="revoke it again to wait longer",
            )
        return len(here) + sum(filter(None, answers))

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._remove(self.id)
        os.close(self._fd)

    def _socket_of(self, kernel: str) -> str:
        return f"{self._folder}/{kernel}{_SUFFIX}"

    def _others(self) -> set[str]:
        names = os.listdir(self._folder)
        return {name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX)} - {self.id}

    def _connect(self, kernel: str) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_ANSWER_SECONDS)
        try:
            connection.connect(self._socket_of(kernel))
        except (ConnectionRefusedError, FileNotFoundError):
            connection.close()
            self._remove(kernel)
            return None
        except BlockingIOError:
            pass  # It is there, and not accepting. Reading from it will fail.
        return connection

    def _remove(self, kernel: str) -> None:
        for path in (self._socket_of(kernel), f"{self._folder}/{kernel}.sock"):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _serve(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                threading.Event().wait(0.05)
            else:
                threading.Thread(target=self._respond, args=(connection,), daemon=True).start()

    def _respond(self, connection: socket.socket) -> None:
        try:
            works = self._registry.stop_revoked()
            answer = b"%d" % len(works) if wait_for(works) else b"?"
        except OxiosError:
            answer = b"?"
        with connection, suppress(OSError):
            with suppress(OSError):
                connection.sendall(answer)
            connection.settimeout(_ANSWER_SECONDS)
            if connection.recv(1):
                self.on_nudge()


def _answer(connection: socket.socket) -> int | None:
    with connection:
        try:
            # Silence means that the kernel has ended, and its guests with it.
            return int(connection.recv(32) or 0)
        except ConnectionResetError:
            return 0
        except (OSError, ValueError):
            return None
