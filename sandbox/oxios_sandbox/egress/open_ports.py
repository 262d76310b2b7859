"""With all of localhost granted, has a port that the host does not serve refuse, as it would there.

Otherwise every port would seem to be open, since a connection is caught before it is dialled. This
is no guard: where it fails, each port is caught, and each connection is still decided.
"""

from __future__ import annotations

import socket
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress

from oxios_sandbox.inside import catching, netlink

_SOCK_DIAG, _BY_FAMILY, _LISTENING = 4, 20, 1 << 10


class OpenPorts:
    """Takes over `tables`. `families` are those whose connections are caught."""

    def __init__(self, tables: socket.socket, families: Sequence[int]) -> None:
        self._tables, self._families = tables, families
        self._lock = threading.Lock()
        self._told: set[int] | None = None

    def follow(self) -> None:
        with self._lock, suppress(OSError):
            if (ports := _listening()) != self._told:
                for family in self._families:
                    catching.catch_only(self._tables, family, ports)
                self._told = ports

    def close(self) -> None:
        with self._lock:
            self._tables.close()


def _listening() -> set[int]:
    """As `ss -lt` asks. Reading /proc/net/tcp would take longer than a short command."""
    ports = set()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as channel:
        for family in (socket.AF_INET, socket.AF_INET6):
            query = struct.pack("BB2xI48x", family, socket.IPPROTO_TCP, _LISTENING)
            ports |= {
                int.from_bytes(each[4:6]) for each in netlink.dump(channel, _BY_FAMILY, query)
            }
    return ports
