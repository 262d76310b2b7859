"""The one decision that every connection passes: granted, resolved, public, recorded, dialled."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from oxios_sandbox.egress.addresses import LOCAL, is_public, join_authority, literal
from oxios_sandbox.egress.rules import Caps, Carried, Event, Failure, Refusal, Rules
from oxios_sandbox.egress.vault import may_send_in_clear

Resolve = Callable[[str, int], Sequence[str]]
_MOST_ADDRESSES = 16


def system_resolve(host: str, port: int) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def reset_on_close(sock: socket.socket, reset: bool) -> None:
    """A reset keeps a cut stream from looking complete, so it is the rule until a stream ends."""
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


class Dialer:
    """Any thread may call it."""

    def __init__(
        self, rules: Rules, record: Callable[[Event], object], resolve: Resolve, caps: Caps
    ) -> None:
        self._rules = rules
        self._record = record
        self._resolve = resolve
        self._caps = caps
        self._lock = threading.RLock()
        self._closed = False
        self._dialling: set[socket.socket] = set()
        self._refused = 0
        # Replaced whole, because it is read without the lock.
        self.refusals: tuple[Refusal, ...] = ()
        # Bytes sent and received. Only the proxy's reader writes it.
        self.traffic = (0, 0)
        # For a sandbox that serves many calls, each of which should hear of its own.
        self.recent: deque[Refusal] = deque(maxlen=caps.refusals)

    @property
    def unrecorded(self) -> int:
        return max(0, self._refused - self._caps.refusals)

    def refuse(self, host: str, port: int, reason: str, flag: str = "") -> Failure:
        """Notes a refusal, and returns the error to raise."""
        refusal = Refusal(host, port, reason, flag)
        with self._lock:
            if not self._closed:
                if refusal not in self.refusals and len(self.refusals) < self._caps.refusals:
                    self.refusals += (refusal,)
                self.recent.append(refusal)
                self._refused += 1
                if not self.unrecorded:
                    self._recorded(Event("refuse", host, port, reason=reason))
        return Failure(403, str(refusal))

    def close(self) -> None:
        """Afterwards nothing is recorded, and so nothing is dialled."""
        with self._lock:
            if self.unrecorded:
                self._recorded(Event("overflow", reason="further refusals", count=self.unrecorded))
            self._closed = True
            for sock in self._dialling:
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)

    def connect(self, host: str, port: int) -> tuple[socket.socket, tuple[Carried, ...]]:
        where = join_authority(host, port)
        if not any(self._names(name, port) for name in (LOCAL if host == "localhost" else (host,))):
            raise self.refuse(host, port, f"{where} is not granted", f"--net {where}")
        found = self._addresses(host, port)
        allowed = [a for a in found if is_public(a) or self._names(a, port)][:_MOST_ADDRESSES]
        if not allowed:
            reason = f"{host} resolves to {found[0]}, which is not a public address"
            raise self.refuse(host, port, reason, f"--net {join_authority(found[0], port)}")

        secrets = {address: tuple(self._secrets(host, port, address)) for address in allowed}
        names = sorted({secret.name for each in secrets.values() for secret in each})
        if not self._recorded(Event("connect", host, port, tuple(allowed), tuple(names))):
            raise self.refuse(host, port, f"the connection to {where} could not be audited")

        for address in allowed:
            try:
                return self._dial(address, port), secrets[address]
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno else "timed out"
        raise Failure(502, f"cannot connect to {where}: {cause}")

    def _names(self, host: str, port: int) -> bool:
        allows = self._rules.allows
        return allows(host, port) or (host in LOCAL and allows("localhost", port))

    def _secrets(self, host: str, port: int, address: str) -> Iterator[Carried]:
        names = ("localhost", address) if host in LOCAL else (host,)
        for secret in self._rules.secrets:
            if any(secret.applies(name, port) for name in names):
                in_clear = may_send_in_clear(secret, host, port, address)
                yield Carried(secret.name, secret.value, secret.withheld, in_clear)

    def _recorded(self, event: Event) -> bool:
        with self._lock, contextlib.suppress(Exception):
            if not self._closed:
                self._record(event)
                return True
        return False

    def _addresses(self, host: str, port: int) -> list[str]:
        if host == "localhost":
            return ["127.0.0.1", "::1"]
        if literal(host):
            return [host]
        found: list[str] = []
        with contextlib.suppress(Exception):
            found = [str(ip) for text in self._resolve(host, port) if (ip := literal(text))]
        if not found:
            raise Failure(502, f"cannot resolve {host}")
        return list(dict.fromkeys(found))

    def _dial(self, address: str, port: int) -> socket.socket:
        with self._lock:
            if self._closed:
                raise Failure(503, "the sandbox has ended")
            sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            self._dialling.add(sock)
        try:
            reset_on_close(sock, True)
            sock.settimeout(self._caps.connect_seconds)
            sock.connect((address, port))
        except OSError:
            sock.close()
            raise
        finally:
            with self._lock:
                self._dialling.discard(sock)
        return sock
