"""Shows a sandbox's ports on the host's loopback. Whoever can connect there needs no token."""

from __future__ import annotations

import errno
import os
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Self

from oxios._shared.listening import listen_on_loopback
from oxios.errors import OxiosError
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.inbound import Connection, Inbound, reset
from oxios_server.core.account import Account
from oxios_server.core.context import Core
from oxios_server.runtime.quota import Quota

# Any local user can connect, and must not be able to fill the audit log. The rest are counted.
_RECORDED_EACH_MINUTE = 60
_END_SECONDS = 2


class _Connections(Quota):
    @classmethod
    def open(cls, core: Core) -> Self:
        return cls("connections to published ports", per_tree=256, in_all=1024)


class Publisher:
    """It listens from the start, so that a port in use is known before a sandbox is made."""

    def __init__(self, ports: Mapping[int, int], core: Core, account: Account) -> None:
        """`ports` has the guest's port for each of the host's."""
        self._ports, self._account, self._quota = ports, account, core.part(_Connections)
        self._names = [f"{outside}:{inside}" for outside, inside in ports.items()]
        self._lock = threading.Lock()
        self._totals = Counter[str]()
        self._minute, self._recorded = 0.0, 0
        self._relays: set[threading.Thread] = set()
        self._accepting: threading.Thread | None = None
        # By descriptor, each with the host's port.
        self._listeners: dict[int, tuple[socket.socket, int]] = {}
        with ExitStack() as held:
            for port in ports:
                for listener in listen_on_loopback(port):
                    self._listeners[listener.fileno()] = (held.enter_context(listener), port)
            self._stopped = os.eventfd(0)
            held.callback(os.close, self._stopped)
            self._held = held.pop_all()

    def serve(self, inbound: Inbound) -> None:
        for port in self._ports.values():
            inbound.check(port)
        self._account.record("port.publish", publish=self._names)
        accepting = threading.Thread(target=self._accept, args=(inbound,), daemon=True)
        accepting.start()
        self._accepting = accepting

    def close(self) -> None:
        """Once the sandbox's `inbound` is closed."""
        with self._held:
            if not self._accepting:
                return
            os.eventfd_write(self._stopped, 1)
            self._accepting.join()
        end = time.monotonic() + _END_SECONDS
        for relay in list(self._relays):
            relay.join(max(0, end - time.monotonic()))
        with self._lock, suppress(OxiosError):
            self._account.record("port.close", publish=self._names, **+self._totals)

    def _accept(self, inbound: Inbound) -> None:
        waiting = select.poll()
        for fd in (*self._listeners, self._stopped):
            waiting.register(fd, select.POLLIN)
        while self._stopped not in (ready := dict(waiting.poll())):
            for listener, port in map(self._listeners.__getitem__, ready):
                try:
                    client = listener.accept()[0]
                except OSError as error:
                    # Out of descriptors, the connection waits in the backlog.
                    time.sleep(0.1 if error.errno in (errno.EMFILE, errno.ENFILE) else 0)
                    continue
                self._start_relay(inbound, client, port)

    def _start_relay(self, inbound: Inbound, client: socket.socket, port: int) -> None:
        def run() -> None:
            try:
                self._relay(inbound, client, port)
            finally:
                give_back()
                self._relays.discard(thread)

        thread = threading.Thread(target=run, name="oxios-port", daemon=True)
        try:
            with ExitStack() as failing:
                failing.callback(give_back := self._quota.take(self._account.caller))
                failing.callback(self._relays.discard, thread)
                self._relays.add(thread)
                thread.start()
                failing.pop_all()
        except (OxiosError, RuntimeError):
            self._count(over_limit=1)
            reset(client)

    def _relay(self, inbound: Inbound, client: socket.socket, port: int) -> None:
        try:
            self._record(port)
            connection: Connection = inbound.connect(self._ports[port])
        except (OxiosError, SandboxError, OSError):
            self._count(failed=1)
            reset(client)
            return
        with connection:
            connection.relay(client)
        self._count(connections=1, bytes_in=connection.received, bytes_out=connection.sent)

    def _record(self, port: int) -> None:
        with self._lock:
            if (now := time.monotonic()) >= self._minute:
                self._minute, self._recorded = now + 60, 0
            if self._recorded >= _RECORDED_EACH_MINUTE:
                self._totals["unrecorded"] += 1
                return
            self._account.record("port.connect", host_port=port, port=self._ports[port])
            self._recorded += 1

    def _count(self, **amounts: int) -> None:
        with self._lock:
            self._totals.update(amounts)
