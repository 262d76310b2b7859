"""The stand-in address that a guest gets for a granted name, and where a caught connection leads.

A stand-in is no permission: each connection to one is decided anew, by its name and port.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Iterator
from ipaddress import IPv4Address
from itertools import count

from oxios_sandbox import layout
from oxios_sandbox.egress.addresses import normalize
from oxios_sandbox.egress.dialer import Dialer

_NOT_CAUGHT = (
    "this Linux has no nftables with TPROXY, so only a client that reads the proxy variables"
    " can reach {}"
)


def stand_ins(but: Collection[str]) -> Iterator[str]:
    first = IPv4Address(layout.STAND_INS)
    return (text for n in count(1) if (text := str(first + n)) not in but)


class Names:
    """Any thread may call it."""

    def __init__(
        self,
        known: Iterable[tuple[str, str]],
        granted: Collection[tuple[str, int | None]],
        dialer: Dialer,
        most: int,
        *,
        caught: bool,
    ) -> None:
        self._addresses = dict(known)
        self._names = {address: name for name, address in self._addresses.items()}
        self._granted = granted
        self._free = stand_ins(but={*self._names, *(host for host, _ in granted)})
        self._dialer = dialer
        self._most = most
        self._caught = caught
        self._lock = threading.Lock()

    def look_up(self, name: str) -> str:
        """Raises Failure. The real address is not looked up until the guest connects."""
        if name == "localhost":
            return "127.0.0.1"
        if address := self._addresses.get(name):
            return address
        self._dialer.access.admit(name, 0)
        if not self._caught:
            raise self._dialer.reports.refuse(name, 0, _NOT_CAUGHT.format(name))
        with self._lock:
            if name not in self._addresses and len(self._addresses) < self._most:
                self._names[address := next(self._free)] = name
                self._addresses[name] = address
        if name not in self._addresses:
            reason = f"this sandbox has already looked up {self._most} names"
            raise self._dialer.reports.refuse(name, 0, reason)
        return self._addresses[name]

    def destination(self, address: str, port: int) -> tuple[str, int]:
        """What a guest meant by connecting there."""
        address = normalize(address.partition("%")[0])
        if address == "127.0.0.1" and ("localhost", None) in self._granted:
            return "localhost", port
        return self._names.get(address, address), port
