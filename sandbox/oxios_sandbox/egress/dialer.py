"""The one decision that every connection passes: granted, resolved, public, recorded, dialled."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from oxios_sandbox.egress.access import Access
from oxios_sandbox.egress.addresses import LOCAL, is_loopback, is_public, join_authority, literal
from oxios_sandbox.egress.reports import Reports
from oxios_sandbox.egress.rules import Caps, Carried, Check, Event, Failure, Rules
from oxios_sandbox.egress.upstream import Hop, UpstreamProxy, looks_internal

Resolve = Callable[[str, int], Sequence[str]]
_MOST_ADDRESSES = 16
# Behind a proxy, the resolver may never answer for an outside name.
_LOOK_SECONDS = 2


class Connection(NamedTuple):
    socket: socket.socket
    secrets: tuple[Carried, ...]
    # If there are any, only requests that pass them all may be written to the socket.
    checks: tuple[Check, ...]
    # Set if the socket is this proxy's, which takes plain HTTP requests and gives no tunnel.
    forwarder: Hop | None = None


def system_resolve(host: str, port: int) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def reset_on_close(sock: socket.socket, reset: bool) -> None:
    """A reset keeps a cut stream from looking complete, so it is the rule until a stream ends."""
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


class Dialer:
    """Any thread may call it."""

    def __init__(
        self,
        rules: Rules,
        reports: Reports,
        resolve: Resolve,
        caps: Caps,
        upstream: UpstreamProxy,
    ) -> None:
        self._rules = rules
        self.reports = reports
        self.access = Access(rules, reports)
        self._resolve = resolve
        self._caps = caps
        self._upstream = upstream
        self._lock = threading.Lock()
        self._closed = False
        self._dialling: set[socket.socket] = set()

    def close(self) -> None:
        self.reports.close()
        with self._lock:
            self._closed = True
            for sock in self._dialling:
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)

    def connect(self, host: str, port: int) -> Connection:
        if self._rules.localhost and host in (*LOCAL, "0.0.0.0"):
            return Connection(self._rules.localhost(port), (), ())
        self.access.admit(host, port)
        where = join_authority(host, port)
        try:
            hop = self._upstream.hop_for(host, port)
        except ValueError as error:
            raise self.reports.refuse(host, port, f"cannot reach {where}, since {error}") from None
        found = self._addresses_if_known(host, port) if hop else self._addresses(host, port)
        if not (found or hop):
            raise self._unreachable(host, f"cannot resolve {host}")
        if hop and not (found and all(map(is_loopback, found))):
            return self._connect_through(hop, host, port, found)
        allowed = [a for a in found if is_public(a) or self.access.grants(a, port)]
        if not (allowed or self.access.asks(found[0], port, host)):
            raise self.access.refuse_address(host, port, found[0])
        allowed = allowed[:_MOST_ADDRESSES] or found[:1]

        secrets = {address: tuple(self.access.secrets(host, port, address)) for address in allowed}
        names = sorted({secret.name for each in secrets.values() for secret in each})
        if not self.reports.record(Event("connect", host, port, tuple(allowed), tuple(names))):
            raise self.reports.refuse(host, port, f"the connection to {where} could not be audited")

        for address in allowed:
            try:
                checks = self.access.checks(host, port, address)
                return Connection(self._dial(address, port), secrets[address], checks)
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno else "timed out"
        raise self._unreachable(host, f"cannot connect to {where}: {cause}")

    def _unreachable(self, host: str, message: str) -> Failure:
        # Most clients see only a reset. On loopback that is usual, while waiting for a server.
        if not is_loopback(host):
            self.reports.hints.append(message)
        return Failure(502, message)

    def _connect_through(self, hop: Hop, host: str, port: int, found: list[str]) -> Connection:
        """The proxy resolves the name again, and may choose any of its addresses."""
        where = join_authority(host, port)
        for address in found:
            granted = is_public(address) or self.access.grants(address, port)
            if not (granted or self.access.asks(address, port, host)):
                raise self.access.refuse_address(host, port, address)
        named = self.access.spells_out(host, port)
        if not found and looks_internal(host) and not named:
            # No flag would help, since * takes in any name that is granted beside it.
            reason = f"{host} looks like an internal name: grant it by name, and not by *"
            raise self.reports.refuse(host, port, reason)

        # By its name, since it is on no loopback, where a secret could go in clear text.
        secrets = tuple(self.access.secrets(host, port, host))
        checks = {
            c.host: c for each in found or [host] for c in self.access.checks(host, port, each)
        }
        names = tuple(sorted({secret.name for secret in secrets}))
        if not self.reports.record(Event("connect", host, port, secrets=names, proxy=hop.where)):
            raise self.reports.refuse(host, port, f"the connection to {where} could not be audited")
        try:
            sock, tunnel = hop.connect(self._dial_proxy, host, port)
        except ValueError as error:
            raise Failure(502, str(self.reports.refuse(host, port, str(error)))) from None
        return Connection(sock, secrets, (*checks.values(),), None if tunnel else hop)

    def _dial_proxy(self, host: str, port: int) -> socket.socket:
        for address in self._addresses(host, port)[:_MOST_ADDRESSES]:
            with contextlib.suppress(OSError):
                return self._dial(address, port)
        raise ConnectionError

    def _addresses_if_known(self, host: str, port: int) -> list[str]:
        found: list[str] = []
        looking = threading.Thread(
            target=lambda: found.extend(self._addresses(host, port)), daemon=True
        )
        looking.start()
        looking.join(_LOOK_SECONDS)
        return found[:]

    def _addresses(self, host: str, port: int) -> list[str]:
        if host == "localhost":
            return ["127.0.0.1", "::1"]
        if literal(host):
            return [host]
        found: list[str] = []
        with contextlib.suppress(Exception):
            found = [str(ip) for text in self._resolve(host, port) if (ip := literal(text))]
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
