"""Spelling and classifying hosts. Pure: nothing here looks up a name."""

from __future__ import annotations

import re
import socket
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

# Three names for "this machine".
LOCAL = ("localhost", "127.0.0.1", "::1")

# Listed here because `is_global` differs between Python releases.
_SPECIAL_V4 = tuple(
    IPv4Network(network)
    for network in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host agent, in otherwise public space
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",  # multicast, reserved and broadcast
    )
)
_UNICAST_V6 = IPv6Network("2000::/3")
_SPECIAL_V6 = (IPv6Network("2001::/23"), IPv6Network("2001:db8::/32"), IPv6Network("3fff::/20"))
_NAT64 = IPv6Network("64:ff9b::/96")

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(?:\[([^\]]*:[^\]]*)\]|([^:\[\]]+))(?::([0-9]{1,5})?)?")


def normalize(host: str) -> str:
    """The one spelling of a name or address. Raises ValueError for anything else."""
    if not host.isascii() or "%" in host:
        raise ValueError("not a host")
    if ":" in host:
        address = IPv6Address(host)
        return str(address.ipv4_mapped or address)
    host = host.lower().removesuffix(".")
    if len(host) > 253 or not _NAME.fullmatch(host):
        raise ValueError("not a host")
    if not _NUMBER.fullmatch(host.rpartition(".")[2]):
        return host
    # A resolver reads 0x7f.1 and 2130706433 as addresses, so they must not pass as names.
    try:
        return socket.inet_ntoa(socket.inet_aton(host))
    except OSError:
        raise ValueError("not an address") from None


def split_authority(text: str) -> tuple[str, int | None]:
    """`host[:port]` as a normal host and its port. User information is an error."""
    match = _AUTHORITY.fullmatch(text)
    if not match:
        raise ValueError("not a host and port")
    port = int(match[3]) if match[3] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("not a port")
    return normalize(match[1] or match[2]), port


def join_authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def literal(host: str) -> IPv4Address | IPv6Address | None:
    """The address that `host` spells, or None if it spells none."""
    try:
        return ip_address(normalize(host))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = literal(host)
    return address.is_loopback if address else host == "localhost"


def is_public(host: str) -> bool:
    """Whether this is an address, in any spelling, on the public internet. A name is not."""
    address = literal(host)
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            address = IPv4Address(address.packed[-4:])
        elif address.sixtofour is not None:
            address = address.sixtofour
        else:
            return address in _UNICAST_V6 and not any(address in net for net in _SPECIAL_V6)
    return address is not None and not any(address in net for net in _SPECIAL_V4)
