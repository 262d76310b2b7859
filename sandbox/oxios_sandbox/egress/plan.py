"""What the guest sees of the network: listeners, host names and variables. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count

from oxios_sandbox.egress.addresses import LOCAL, is_loopback, literal, split_authority
from oxios_sandbox.egress.names import stand_ins
from oxios_sandbox.errors import BadInput
from oxios_sandbox.spec import Catch

# Below the ephemeral range, and no common server's default. Connections are caught on the next.
_PROXY_PORT = 29417
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")

Endpoint = tuple[str, int]


@dataclass(frozen=True)
class Plan:
    # Where to listen inside, and where that leads. None is the proxy, which comes first.
    routes: Mapping[Endpoint, Endpoint | None] = field(default_factory=dict)
    # The names that are granted one by one, each with its stand-in address.
    hosts: tuple[tuple[str, str], ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    catch: Catch | None = None
    # Each granted host, or "*" for any wildcard, with its port.
    granted: tuple[tuple[str, int | None], ...] = ()


def plan(patterns: Iterable[str]) -> Plan:
    granted = tuple(_parse(pattern) for pattern in patterns)
    if not granted:
        return Plan()
    taken = {port for _, port in granted}
    proxy_port = next(port for port in count(_PROXY_PORT, 2) if not {port, port + 1} & taken)
    routes: dict[Endpoint, Endpoint | None] = {("127.0.0.1", proxy_port): None}

    free = stand_ins(but={host for host, _ in granted})
    hosts: dict[str, str] = {}
    for host, port in granted:
        if host == "localhost" and port:
            routes["127.0.0.1", port] = (host, port)
        elif is_loopback(host):
            if port:
                routes.setdefault((host, port), (host, port))
        elif host != "*" and literal(host) is None:
            if host not in hosts:
                hosts[host] = next(free)
            # These serve only where connections cannot be caught.
            for each in (port,) if port else (80, 443):
                routes[hosts[host], each] = (host, each)

    env = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{proxy_port}")
    env["NO_PROXY"] = ",".join((*LOCAL, "0.0.0.0"))
    env |= {name.lower(): value for name, value in env.items()}
    env["NODE_USE_ENV_PROXY"] = "1"
    whole = (host for host, port in granted if is_loopback(host) and not port)
    # Not ::1 for localhost, or a client that tries it first would miss the guest's IPv4 server.
    shared = dict.fromkeys("127.0.0.1" if host == "localhost" else host for host in whole)
    return Plan(routes, tuple(hosts.items()), env, Catch(proxy_port + 1, (*shared,)), granted)


def _parse(pattern: str) -> tuple[str, int | None]:
    """The pattern's host, or "*" for any wildcard, and its port."""
    wild = pattern.startswith("*")
    try:
        host, port = split_authority("any" + pattern[1:] if wild else pattern)
    except ValueError:
        raise BadInput(f"{pattern!r} is not a host, with or without a port") from None
    return "*" if wild else host, port
