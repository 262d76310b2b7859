"""Catches a guest's TCP connections, to any address and port, on one listener for each IP version.

Every address is routed to the loopback, where nftables' TPROXY gives each connection to the
listener. The accepted socket's own address is then the one that the guest asked for. None of this
is a guard: the namespace has no way out, so a connection that is not caught goes nowhere.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Collection, Sequence
from contextlib import suppress

from oxios_sandbox import layout
from oxios_sandbox.inside import netlink
from oxios_sandbox.inside.netlink import APPEND, CREATE, Attributes

_NEW_ROUTE, _LOCAL_TABLE, _BY_BOOT, _HOST_SCOPE, _LOCAL = 24, 255, 3, 254, 2
_DEVICE, _SOURCE, _LOOPBACK_DEVICE = 4, 7, 1
_BEGIN, _END, _NFTABLES = 16, 17, 10
_NEW_TABLE, _NEW_CHAIN, _NEW_RULE, _DELETE_RULES = (_NFTABLES << 8 | kind for kind in (0, 3, 6, 8))
_ACCEPT, _JUMP, _RETURN = 1, (1 << 32) - 3, (1 << 32) - 5
# The table and its first chain, and the chain that can spare a port of a shared address.
_NAME, _PORTS = "oxios", "ports"
# As many rules as are sure to fit in one message.
_MAX_PORTS = 512
_IPV6_TRANSPARENT = 75
# A message's kind, flags and attributes.
_Change = tuple[int, int, Attributes]


def open_sockets(port: int, shared: Sequence[str]) -> list[int]:
    """The resolver's socket, and then the listeners, of which a Linux without TPROXY gets none.

    On the `shared` loopback addresses, only ports that the guest does not serve are caught. With
    any of those, the socket for `catch_only` comes last.
    """
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.bind((layout.RESOLVER.encode(), 53))
    sockets = [resolver.detach()]
    with suppress(OSError):
        # Left open, since closing it soon after a change waits many milliseconds for Linux.
        tables = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETFILTER)
        try:
            for family, loopback in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
                with _listener(family, loopback, port) as listener:
                    netlink.ask(tables, _table(family, _rules(family, port, shared)))
                    _route_everything(family, loopback)
                    sockets.append(listener.detach())
        finally:
            fd = tables.detach()
            sockets += [os.dup(fd)] if shared and sockets[1:] else []
    return sockets


def catch_only(tables: socket.socket, family: int, ports: Collection[int]) -> None:
    """In the kernel. Other ports of the shared addresses then refuse, unless there are too many."""
    port = _step("payload", [(1, 1), (2, 2), (3, 2), (4, 2)])
    rules: list[Attributes] = [
        [*port, *_equals(each.to_bytes(2)), *_verdict(_RETURN)] for each in ports
    ]
    rules = [*rules, _verdict(_ACCEPT)] if len(ports) <= _MAX_PORTS else []
    flush = (_DELETE_RULES, 0, [(1, _NAME), (2, _PORTS)])
    netlink.ask(tables, _transaction(family, [flush, *_appended(_PORTS, rules)]))


def _listener(family: int, address: str, port: int) -> socket.socket:
    listener = socket.socket(family)
    # Each caught connection holds the port that it was aimed at, which the guest may want to serve.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if family == socket.AF_INET:
        listener.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
    else:
        listener.setsockopt(socket.IPPROTO_IPV6, _IPV6_TRANSPARENT, 1)
    listener.bind((address.encode(), port))
    listener.listen(1024)
    return listener


def _route_everything(family: int, source: str) -> None:
    """ip route add local default dev lo src SOURCE"""
    head = struct.pack("8BI", family, 0, 0, 0, _LOCAL_TABLE, _BY_BOOT, _HOST_SCOPE, _LOCAL, 0)
    device = struct.pack("I", _LOOPBACK_DEVICE)
    way = [(_DEVICE, device), (_SOURCE, socket.inet_pton(family, source))]
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as routes:
        netlink.ask(routes, [netlink.message(_NEW_ROUTE, CREATE, head, way)])


def _rules(family: int, port: int, shared: Sequence[str]) -> list[Attributes]:
    """The first that matches decides. The numbers are those of linux/netfilter/nf_tables.h."""
    four = family == socket.AF_INET

    def header_has(offset: int, value: bytes) -> Attributes:
        return [*_step("payload", [(1, 1), (2, 1), (3, offset), (4, len(value))]), *_equals(value)]

    def to(prefix: bytes) -> Attributes:
        return header_has(16 if four else 24, prefix)

    accept = _verdict(_ACCEPT)
    served_by_guest = [*_step("socket", [(1, 0), (2, 1)]), *_equals(b"\0")]
    load_port = _step("immediate", [(1, 1), (2, [(1, port.to_bytes(2))])])
    catch = [*load_port, *_step("tproxy", [(1, family), (3, 1)]), *accept]

    from_outside = header_has(8 if four else 7, bytes([layout.INBOUND_HOPS]))
    rules: list[Attributes] = [[*from_outside, *accept]]
    for address in (socket.inet_pton(family, each) for each in shared if (":" in each) != four):
        steps = [*served_by_guest, *accept], _verdict(_JUMP, _PORTS), catch
        rules += ([*to(address), *step] for step in steps)
    if four:
        rules.append([*to(socket.inet_aton(layout.STAND_INS)[:2]), *catch])
    loopback = b"\x7f" if four else socket.inet_pton(family, "::1")
    return [*rules, [*to(loopback), *accept], catch]


def _step(name: str, attributes: Attributes) -> Attributes:
    return [(1, [(1, name), (2, attributes)])]


def _equals(value: bytes) -> Attributes:
    return _step("cmp", [(1, 1), (2, 0), (3, [(1, value)])])


def _verdict(code: int, *chain: str) -> Attributes:
    return _step("immediate", [(1, 0), (2, [(2, [(1, code), *((2, name) for name in chain)])])])


def _table(family: int, rules: list[Attributes]) -> list[bytes]:
    """A table, with a filter chain before routing, with the rules."""
    chain: Attributes = [(1, _NAME), (3, _NAME), (4, [(1, 0), (2, 0)]), (7, "filter")]
    made: list[_Change] = [
        (_NEW_TABLE, CREATE, [(1, _NAME)]),
        (_NEW_CHAIN, CREATE, chain),
        (_NEW_CHAIN, CREATE, [(1, _NAME), (3, _PORTS)]),
    ]
    return _transaction(family, [*made, *_appended(_NAME, rules)])


def _appended(chain: str, rules: Sequence[Attributes]) -> list[_Change]:
    return [(_NEW_RULE, CREATE | APPEND, [(1, _NAME), (2, chain), (4, rule)]) for rule in rules]


def _transaction(family: int, changes: Sequence[_Change]) -> list[bytes]:
    head, batch = struct.pack("B3x", family), struct.pack(">2xH", _NFTABLES)
    inner = (netlink.message(kind, flags, head, attributes) for kind, flags, attributes in changes)
    return [netlink.message(_BEGIN, 0, batch), *inner, netlink.message(_END, 0, batch)]
