"""The one decision that every connection passes: granted, resolved, public, recorded, dialled."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from oxios_sandbox.egress.addresses import LOCAL, is_public, join_authority, literal
from oxios_sandbox.egress.rules import Caps, Event, Failure, Refusal, Rules, Secret
from oxios_sandbox.egress.streams import Tcp
from oxios_sandbox.egress.vault import Vault

Resolve = Callable[[str, int], Sequence[str]]
_MOST_ADDRESSES = 16


def system_resolve(host: str, port: int) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


@dataclass(frozen=True)
class Upstream:
    host: str
    port: int
    address: str
    tcp: Tcp
    secrets: tuple[Secret, ...]


class Dialer:
    def __init__(
        self,
        rules: Rules,
        vault: Vault,
        record: Callable[[Event], object],
        resolve: Resolve,
        caps: Caps,
    ) -> None:
        self._allows = rules.allows
        self._vault = vault
        self._record = record
        self._resolve = resolve
        self._caps = caps
        self._refused = 0
        # Replaced whole, because other threads read it.
        self.refusals: tuple[Refusal, ...] = ()
        # For a sandbox that serves many calls, each of which should hear of its own.
        self.recent: deque[Refusal] = deque(maxlen=caps.refusals)

    @property
    def unrecorded(self) -> int:
        return max(0, self._refused - self._caps.refusals)

    def refuse(self, host: str, port: int, reason: str, flag: str = "") -> Failure:
        """Notes a refusal, and returns the error to raise."""
        refusal = Refusal(host, port, reason, flag)
        if refusal not in self.refusals and len(self.refusals) < self._caps.refusals:
            self.refusals += (refusal,)
        self.recent.append(refusal)
        self._refused += 1
        if not self.unrecorded:
            self._recorded(Event("refuse", host, port, reason=reason))
        return Failure(403, str(refusal))

    def record_overflow(self) -> None:
        if self.unrecorded:
            self._recorded(Event("overflow", reason="further refusals", count=self.unrecorded))

    def check(self, host: str, port: int) -> None:
        if host == "localhost":
            granted = any(self._allows(name, port) for name in LOCAL)
        else:
            granted = self._names(host, port)
        if not granted:
            where = join_authority(host, port)
            raise self.refuse(host, port, f"{where} is not granted", f"--net {where}")

    async def connect(self, host: str, port: int) -> Upstream:
        self.check(host, port)
        where = join_authority(host, port)
        found = await self._addresses(host, port)
        allowed = [a for a in found if is_public(a) or self._names(a, port)][:_MOST_ADDRESSES]
        if not allowed:
            reason = f"{host} resolves to {found[0]}, which is not a public address"
            raise self.refuse(host, port, reason, f"--net {join_authority(found[0], port)}")

        secrets = {address: self._vault.secrets_for(host, port, address) for address in allowed}
        names = sorted({secret.name for each in secrets.values() for secret in each})
        if not self._recorded(Event("connect", host, port, tuple(allowed), tuple(names))):
            raise self.refuse(host, port, f"the connection to {where} could not be audited")

        for address in allowed:
            try:
                async with asyncio.timeout(self._caps.connect_seconds):
                    tcp = await Tcp.connect(address, port)
                return Upstream(host, port, address, tcp, secrets[address])
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno else "timed out"
        raise Failure(502, f"cannot connect to {where}: {cause}")

    def _names(self, host: str, port: int) -> bool:
        return self._allows(host, port) or (host in LOCAL and self._allows("localhost", port))

    def _recorded(self, event: Event) -> bool:
        with contextlib.suppress(Exception):
            self._record(event)
            return True
        return False

    async def _addresses(self, host: str, port: int) -> list[str]:
        if host == "localhost":
            return ["127.0.0.1", "::1"]
        if literal(host):
            return [host]
        answer: Future[Sequence[str]] = Future()
        answer.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                answer.set_result(self._resolve(host, port))
            except Exception:
                answer.set_result(())

        # A look-up cannot be interrupted, so it gets a thread that nothing waits for.
        threading.Thread(target=look_up, name="oxios-resolve", daemon=True).start()
        found = [str(ip) for text in await asyncio.wrap_future(answer) if (ip := literal(text))]
        if not found:
            raise Failure(502, f"cannot resolve {host}")
        return list(dict.fromkeys(found))
