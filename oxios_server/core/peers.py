"""The other kernels that share this home.

Each listens on a socket in `run/`. Connecting is the whole request: look for revoked work, stop it,
and say how much there was. It carries no authority, since the revocations are read from the store.
Sending a byte also says that the ledger has changed, and sending a question gets a line of JSON.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from oxios._shared.shared_socket import SharedSocket
from oxios.errors import Unavailable
from oxios_server.core import work_list
from oxios_server.core.caller import Caller
from oxios_server.core.home import SPARES_KEPT, Home, HomeFull, has_room
from oxios_server.core.notifier import Notifier
from oxios_server.core.work import Registry, count, wait_for

_SUFFIX = ".peer"
ANSWER_SECONDS = 15


Question = Mapping[str, Any]


@dataclass(frozen=True)
class Answer:
    kernel: str
    address: str
    # None if the kernel was silent.
    body: Any


def in_use(home: Home) -> bool:
    """Whether any kernel runs on the home."""
    fd = os.open(home.folder("run"), os.O_RDONLY)
    try:
        for name in (name for name in os.listdir(fd) if name.endswith(_SUFFIX)):
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(f"/proc/self/fd/{fd}/{name}") == 0:
                    return True
        return False
    finally:
        os.close(fd)


class Peers:
    # Whether a caller's next call may reach another kernel without its choosing.
    spans_hosts = False
    # Where callers reach this kernel itself.
    address = ""

    def __init__(self, home: Home, registry: Registry) -> None:
        self._name = os.urandom(8).hex()
        # Told when the ledger has changed, here or on another kernel.
        self.changes = Notifier()
        # For each kind of thing that this kernel has had: whether it has that id for a caller.
        self.holders: dict[str, Callable[[Caller, str], bool]] = {}
        self._registry = registry
        self._fd = os.open(home.folder("run"), os.O_RDONLY)
        # Short enough for a socket's path, however long the home's is.
        self._folder = f"/proc/{os.getpid()}/fd/{self._fd}"
        self._listener = SharedSocket(listener := socket.socket(socket.AF_UNIX))
        self._elsewhere = "" if has_room(home.path) else _folder_in_memory()
        # If the others cannot reach this kernel, it may stop things and must start nothing.
        self.listed = True
        try:
            # Named only once it listens, or another kernel would take it for dead.
            home.with_room(lambda: listener.bind(f"{self._folder}/{self._name}"), SPARES_KEPT)
        except HomeFull:
            self.listed = False
            return
        listener.listen(128)
        os.rename(f"{self._folder}/{self._name}", self._socket_of(self._name))
        threading.Thread(target=self._serve, name="oxios-peers", daemon=True).start()

    @property
    def id(self) -> str:
        return self._name

    @property
    def private_address(self) -> str:
        """Where an embedded kernel serves."""
        return f"unix:{self._elsewhere or self._folder}/{self._name}.sock"

    def alive(self, kernel: str) -> bool:
        return kernel == self._name or self._listens(kernel)

    def sweep(self) -> None:
        """Clears away the sockets of dead kernels."""
        for kernel in self._others():
            self._listens(kernel)

    def announce(self) -> None:
        """Wakes whoever waits for the ledger to change, on every kernel."""
        self.changes.notify()
        self.nudge()

    def nudge(self) -> None:
        """Does not wait."""
        for connection in filter(None, map(self._connect, self._others())):
            with connection, suppress(OSError):
                connection.sendall(b"!")

    def stop_revoked(self) -> int:
        """Stops revoked work on every kernel, and waits. Returns how much."""
        here = self._registry.stop_revoked()
        answers = self._stop_elsewhere()
        if not wait_for(here) or None in answers:
            raise Unavailable(
                "the token is revoked, but some of its work has not stopped yet",
                remedy="revoke it again to wait longer",
            )
        return count(here) + sum(filter(None, answers))

    def ask(
        self, question: Question, seconds: float, enough: Callable[[Any], bool] = lambda _: False
    ) -> list[Answer]:
        """Asks the other kernels. It may stop waiting once one answer is `enough`."""
        end, asked = time.monotonic() + seconds, {}
        for kernel in self._others():
            if connection := self._connect(kernel):
                asked[kernel] = connection
                with suppress(OSError):
                    connection.sendall(b"?%s\n" % json.dumps(question).encode())
        answers = [Answer(kernel, "", _line(each, end)) for kernel, each in asked.items()]
        return [each for each in answers if each.body is not None or self.alive(each.kernel)]

    def answer(self, question: Question) -> Answer:
        """This kernel's own."""
        return Answer(self.id, self.address, self._reply(question))

    def close(self) -> None:
        if self._elsewhere:
            shutil.rmtree(self._elsewhere, ignore_errors=True)
        self._listener.shutdown()
        self._listener.close()
        self._remove(self._name)
        os.close(self._fd)

    def _stop_elsewhere(self) -> list[int | None]:
        connections = [c for c in map(self._connect, self._others()) if c]
        return [_answer(connection) for connection in connections]

    def _reply(self, question: Question) -> Any:
        if question["about"] not in ("work", "holding"):
            return None
        asker = Caller.stand_in(question["links"], owner=question["owner"])
        if question["about"] == "work":
            return work_list.running(self._registry, asker)
        holds = self.holders.get(question["kind"])
        return holds is not None and holds(asker, question["id"])

    def _listens(self, kernel: str) -> bool:
        if connection := self._connect(kernel):
            connection.close()
        return connection is not None

    def _socket_of(self, kernel: str) -> str:
        return f"{self._folder}/{kernel}{_SUFFIX}"

    def _others(self) -> set[str]:
        names = os.listdir(self._folder)
        return {name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX)} - {
            self._name
        }

    def _connect(self, kernel: str) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(ANSWER_SECONDS)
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
        while not self._listener.closed:
            try:
                with self._listener.used() as listener:
                    connection, _ = listener.accept()
            except OSError:
                threading.Event().wait(0.05)
                continue
            try:
                threading.Thread(target=self._respond, args=(connection,), daemon=True).start()
            except RuntimeError:
                with connection, suppress(OSError):
                    connection.sendall(b"?")

    def _respond(self, connection: socket.socket) -> None:
        try:
            works = self._registry.stop_revoked()
            answer = b"%d" % count(works) if wait_for(works) else b"?"
        # Any, since the asker takes silence to mean that this kernel and its work have ended.
        except Exception:
            answer = b"?"
        with connection, suppress(OSError):
            with suppress(OSError):
                connection.sendall(answer)
            connection.settimeout(ANSWER_SECONDS)
            if (said := connection.recv(1)) == b"?":
                with connection.makefile("rb") as lines, suppress(ValueError):
                    reply = self._reply(json.loads(lines.readline()))
                    connection.sendall(b"\n%s" % json.dumps(reply).encode())
            elif said:
                self.changes.notify()


def _folder_in_memory() -> str:
    """For a socket that the home may have no inode for. Empty if there is none to be had."""
    with suppress(OSError):
        return tempfile.mkdtemp(prefix="oxios-", dir="/dev/shm")
    return ""


def _line(connection: socket.socket, end: float) -> Any:
    """What follows the count."""
    connection.settimeout(max(end - time.monotonic(), 0.05))
    with connection, connection.makefile("rb") as stream:
        try:
            return json.loads(stream.read().partition(b"\n")[2])
        except (OSError, ValueError):
            return None


def _answer(connection: socket.socket) -> int | None:
    with connection:
        try:
            # Silence means that the kernel has ended, and its guests with it.
            return int(connection.recv(32) or 0)
        except ConnectionResetError:
            return 0
        except (OSError, ValueError):
            return None
