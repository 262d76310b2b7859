"""The only way into a sandbox: TCP connections to the servers that its guests run.

- Init makes each socket, so it belongs to the sandbox's network and can reach nothing else.
- The kernel's own listeners in that network are never connected to. They lead out again, with the
  token's hosts and secrets.
- Bytes are moved, and never read. A cut stream ends in a reset, so it cannot pass for whole.
"""

from __future__ import annotations

import errno
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from oxios_sandbox import landlock_plan, layout, wire
from oxios_sandbox.errors import BadInput, Changed, SandboxError
from oxios_sandbox.sandbox import Sandbox

_CHUNK = 1 << 16
_ANSWER_SECONDS = 10
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
# Only a server that listens on every address answers here.
_ELSEWHERE = {socket.AF_INET: "127.0.0.2"}
_HOPS = {
    socket.AF_INET: (socket.IPPROTO_IP, socket.IP_TTL),
    socket.AF_INET6: (socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS),
}
_DIALLED = ("0.0.0.0", "::", *_LOOPBACK.values(), *_ELSEWHERE.values())

# Connects to a port of one sandbox.
Dial = Callable[[int], socket.socket]


class NoAnswer(SandboxError):
    """No server took the connection."""


class Inbound:
    """Make it before the sandbox's listeners are handed on. Any thread may call it."""

    def __init__(self, sandbox: Sandbox, stopped: Callable[[], object]) -> None:
        """`stopped` is that it is about to be killed: its commands may be killed first."""
        self._sandbox, self._stopped = sandbox, stopped
        self._changed = threading.Condition()
        self._open: set[Connection] = set()
        self._closed = False
        listening = (each for each in sandbox.listeners if each.type == socket.SOCK_STREAM)
        self._ways_out = {each.getsockname()[:2] for each in listening}

    @property
    def ended(self) -> bool:
        return self._closed or self.killed

    @property
    def killed(self) -> bool:
        return self._sandbox.cause is not None or bool(self._stopped())

    def check(self, port: int | None = None) -> None:
        """Raises unless a guest's server could be reached, on that port."""
        if self._sandbox.isolation.engine != "process":
            raise BadInput("a Wasm guest has no ports")
        if self._sandbox.isolation.tier != "full":
            raise landlock_plan.needs_full_tier("give a sandbox ports")
        if self.ended:
            raise Changed("the sandbox has ended")
        if port is not None and not 0 < port < 65536:
            raise BadInput(f"{port} is not a port: one is 1 to 65535")
        if any((address, port) in self._ways_out for address in _DIALLED):
            raise BadInput(
                f"the sandbox's port {port} is its way out to a granted host, and not its own",
                "have the server listen on another port",
            )

    def dial(self, port: int, *, loopback: bool = True) -> socket.socket:
        """A bare socket, which the sandbox's end closes only from the far side."""
        self.check(port)
        addresses, cause = _LOOPBACK if loopback else _ELSEWHERE, ""
        with ExitStack() as unused:
            for sock in [unused.enter_context(each) for each in self._sockets()]:
                if sock.family not in addresses:
                    continue
                try:
                    sock.setsockopt(*_HOPS[sock.family], layout.INBOUND_HOPS)
                    sock.settimeout(_ANSWER_SECONDS)
                    sock.connect((addresses[sock.family], port))
                except OSError as error:
                    if error.errno not in (errno.ECONNREFUSED, errno.EADDRNOTAVAIL):
                        cause = error.strerror or "its server accepts no more"
                else:
                    return socket.socket(fileno=sock.detach())
        cause = cause or "nothing listens there"
        raise NoAnswer(
            f"cannot connect to the sandbox's port {port}: {cause}", errno="ECONNREFUSED"
        )

    def connect(self, port: int, *, loopback: bool = True) -> Connection:
        connection = Connection(self, self.dial(port, loopback=loopback))
        with self._changed:
            self._open.add(connection)
            if self._closed:
                connection.cut()
        return connection

    def _sockets(self) -> list[socket.socket]:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._sandbox.send({"sockets": True}, [theirs.fileno()])
            if not wire.readable(ours.fileno(), _ANSWER_SECONDS):
                raise NoAnswer("the sandbox's init does not answer")
            reply, fds = wire.receive_reply(ours)
        if reply is None:
            raise Changed("the sandbox has ended")
        return [socket.socket(fileno=fd) for fd in fds]

    def wait(self, seconds: float) -> None:
        """Until it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed, seconds)

    def close(self, grace: float = 0) -> None:
        """Open connections get `grace` seconds to deliver what a guest sent before it exited."""
        end = time.monotonic() + grace
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            connections = list(self._open)
        for connection in connections:
            connection.delivered.wait(max(0, end - time.monotonic()))
            connection.cut()

    def _forget(self, connection: Connection) -> None:
        with self._changed:
            self._open.discard(connection)


def reset(sock: socket.socket) -> None:
    with sock, suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Connection:
    """One thread reads and closes it, another may write, and any may cut it.

    Once it is cut or broken, its methods raise OSError.
    """

    def __init__(self, inbound: Inbound, sock: socket.socket) -> None:
        self._inbound, self._sock = inbound, sock
        _prepare(sock)
        try:
            self._cut = os.eventfd(0)
        except OSError:
            sock.close()
            raise
        # They keep each descriptor from being closed while another thread uses it.
        self._cutting, self._writing = threading.Lock(), threading.Lock()
        self._closed = self._write_ended = self._write_failed = False
        # Set by the reader, once it has passed on all that the guest sent.
        self.delivered = threading.Event()
        # Bytes to the guest, and from it.
        self.received = self.sent = 0

    def read(self) -> bytes:
        """Empty at the end."""
        self._wait({self._sock: select.POLLIN})
        return self._receive()

    def write(self, data: bytes) -> None:
        with self._writing:
            rest = memoryview(data)
            while rest:
                self._wait({self._sock: select.POLLOUT})
                rest = rest[self._send(rest) :]

    def end_writing(self) -> None:
        with self._writing, suppress(OSError):
            self._write_ended = True
            self._sock.shutdown(socket.SHUT_WR)

    def await_writer(self) -> None:
        """Once all has been read: returns when the other half is closed too."""
        # Linux tells of a hang-up unasked.
        self._wait({self._sock: 0})

    def relay(self, client: socket.socket) -> None:
        """Joins it to `client` until both halves have ended, and then closes that."""
        try:
            _prepare(client)
            self._relay(client)
        except OSError:
            if not self.delivered.is_set():
                reset(client)
        finally:
            client.close()

    def _relay(self, client: socket.socket) -> None:
        guest, to_guest, to_client = self._sock, b"", b""
        while True:
            wanted = {client: select.POLLOUT if to_client else 0}
            wanted[guest] = select.POLLOUT if to_guest else 0
            if not (to_guest or self._write_ended or self._write_failed):
                wanted[client] |= select.POLLIN
            if not (to_client or self.delivered.is_set()):
                wanted[guest] |= select.POLLIN
            if not (wanted := {sock: events for sock, events in wanted.items() if events}):
                return
            ready = self._wait(wanted)
            due = {sock: events for sock, events in wanted.items() if ready.get(sock.fileno())}
            with suppress(BlockingIOError):
                if due.get(guest, 0) & select.POLLIN and not (to_client := self._receive()):
                    client.shutdown(socket.SHUT_WR)
                    self.delivered.set()
            with suppress(BlockingIOError):
                if due.get(client, 0) & select.POLLIN and not (to_guest := client.recv(_CHUNK)):
                    self.end_writing()
            with suppress(BlockingIOError):
                to_client = to_client and to_client[client.send(to_client) :]
            try:
                to_guest = to_guest and to_guest[self._send(to_guest) :]
            except OSError:
                # A server may refuse a request before its end, and that answer is still to be read.
                to_guest = b""

    def _receive(self) -> bytes:
        data = self._sock.recv(_CHUNK)
        # Linux closes a killed process's sockets as if it had finished, and tells of a reset once.
        if not data and (self._inbound.killed or self._write_failed):
            raise ConnectionResetError
        self.sent += len(data)
        return data

    def _send(self, data: bytes | memoryview) -> int:
        try:
            count = self._sock.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            self._write_failed = True
            raise
        self.received += count
        return count

    def _wait(self, wanted: Mapping[socket.socket, int]) -> dict[int, int]:
        if not self._closed:
            waiting = select.poll()
            waiting.register(self._cut, select.POLLIN)
            for sock, events in wanted.items():
                waiting.register(sock, events)
            if self._cut not in (ready := dict(waiting.poll())):
                return ready
        raise ConnectionAbortedError

    def cut(self) -> None:
        """Does not wait."""
        with self._cutting:
            if not self._closed:
                os.eventfd_write(self._cut, 1)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cut()
        with self._writing, self._cutting:
            self._closed = True
            os.close(self._cut)
            if self._write_ended and self.delivered.is_set():
                self._sock.close()
            else:
                reset(self._sock)
        self.delivered.set()
        self._inbound._forget(self)


def _prepare(sock: socket.socket) -> None:
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
