"""What the guest sees of the network: listeners, host names and variables. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address
from itertools import count

from oxios_sandbox.egress.addresses import LOCAL, is_loopback, literal, split_authority
from oxios_sandbox.errors import BadInput

# Below the ephemeral range, and no common server's default.
_PROXY_PORT = 29417
_FIRST_STAND_IN = IPv4Address("127.77.0.1")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")

Endpoint = tuple[str, int]


@dataclass(frozen=True)
class Plan:
    # Where to listen inside, and where that leads. None is the proxy, which comes first.
    routes: Mapping[Endpoint, Endpoint | None]
    hosts: tuple[tuple[str, str], ...]
    env: Mapping[str, str]


def plan(patterns: Iterable[str]) -> Plan:
    granted = [_parse(pattern) for pattern in patterns]
    if not granted:
        return Plan({}, (), {})
    taken = {port for _, port in granted}
    proxy_port = next(port for port in count(_PROXY_PORT, 2) if port not in taken)
    routes: dict[Endpoint, Endpoint | None] = {("127.0.0.1", proxy_port): None}

    named = {host for host, _ in granted}
    stand_ins = (text for n in count() if (text := str(_FIRST_STAND_IN + n)) not in named)
    hosts: dict[str, str] = {}
    for host, port in granted:
        if host == "localhost" and port:
            routes["127.0.0.1", port] = (host, port)
        elif is_loopback(host):
            if port:
                routes.setdefault((host, port), (host, port))
        elif host != "*" and literal(host) is None:
            if host not in hosts:
                hosts[host] = next(stand_ins)
            for each in (port,) if port else (80, 443):
                routes[hosts[host], each] = (host, each)

    env = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{proxy_port}")
    # Every port cannot be forwarded, so such a grant needs clients to ask the proxy.
    whole_loopback = any(host in LOCAL and not port for host, port in granted)
    env["NO_PROXY"] = "" if whole_loopback else ",".join((*LOCAL, "0.0.0.0"))
    env |= {name.lower(): value for name, value in env.items()}
    env["NODE_USE_ENV_PROXY"] = "1"
    return Plan(routes, tuple(hosts.items()), env)


def _parse(pattern: str) -> tuple[str, int | None]:
    """The pattern's host, or "*" for any wildcard, and its port."""
    wild = pattern.startswith("*")
    try:
        host, port = split_authority("any" + pattern[1:] if wild else pattern)
    except ValueError:
        raise BadInput(f"{pattern!r} is not a host, with or without a port") from None
    return "*" if wild else host, port
