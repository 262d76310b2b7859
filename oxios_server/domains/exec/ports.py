"""One caller's way to the ports of the sandboxes in its reach."""

from __future__ import annotations

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from oxios.errors import Conflict, InvalidRequest, NotFound
from oxios_policies import decide
from oxios_sandbox.inbound import Dial, Inbound
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.exec.processes import Processes
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.runtime.quota import Quota

_NAME = "run-[a-z0-9-]{1,64}"


class _Shared:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        # Streamed commands, by their token's links and the name that it gave.
        self.named: dict[tuple[tuple[str, ...], str], Inbound] = {}
        # Each is a call. Half of a tree's are left for the rest of its work.
        self.connections = Quota("forwarded connections", per_tree=128, in_all=384)

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls()


@dataclass(frozen=True)
class Ports:
    _shared: _Shared
    _call: Call

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(_Shared), call)

    def find(self, id: str) -> Inbound:
        """It may have ended."""
        call = self._call
        if id.startswith("process-"):
            process = call.get(Processes).get(id)
            call.caller.check_alias(id, process.alias)
            if process.result is not None:
                raise Conflict(f"{id} has ended")
            return process.inbound
        if not id.startswith("run-"):
            return call.get(Sandboxes).get(id).current().inbound
        if not (found := self._shared.named.get((call.caller.ids, id))):
            raise NotFound(f"this token has no running command named {id[:80]!r}")
        return found

    def count_connection(self) -> None:
        self._call.on_end.callback(self._shared.connections.take(self._call.caller))

    def check_name(self, name: str) -> None:
        if not re.fullmatch(_NAME, name):
            raise InvalidRequest("a name is run- and then up to 64 small letters, digits and -")
        self._check_right()
        if (self._call.caller.ids, name) in self._shared.named:
            raise Conflict(f"this token already runs a command named {name}")

    @contextmanager
    def naming(self, name: str, inbound: Inbound) -> Iterator[None]:
        key, named = (self._call.caller.ids, name), self._shared.named
        inbound.check()
        with self._shared.lock:
            self.check_name(name)
            named[key] = inbound
        try:
            yield
        finally:
            del named[key]

    def dialer(self, sandbox_id: str) -> Dial:
        """For a helper, whose localhost is to be that sandbox's. It may outlive this call."""
        self._check_right()
        sandbox, account = self._call.get(Sandboxes).get(sandbox_id), self._call.account
        sandbox.current().inbound.check()

        def dial(port: int) -> socket.socket:
            account.record("port.connect", sandbox_id=sandbox_id, port=port)
            return sandbox.current().inbound.dial(port)

        return dial

    def _check_right(self) -> None:
        if refusal := decide.ports(self._call.grant):
            raise denied(refusal)
