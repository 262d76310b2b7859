"""What a caller asks of a new sandbox, and the link that enforces it."""

from __future__ import annotations

import ipaddress
import time
from typing import Annotated, Any

from pydantic import Field

from oxios._e2b import limits
from oxios._e2b.failures import Failure, unsupported
from oxios._e2b.guest import HOME
from oxios._e2b.http import Body
from oxios._shared.narrowing import on_host
from oxios._shared.scopes import meet_paths
from oxios._shared.terms import restriction
from oxios._shared.token import Token
from oxios.v1.grant_pb2 import Restriction

Seconds = Annotated[int | None, Field(ge=0, le=limits.LONGEST_TIMEOUT)]
_EVERYWHERE = "0.0.0.0/0"


class Network(Body):
    allow_out: list[str] | None = Field(default=None, max_length=256)
    deny_out: list[str] | None = Field(default=None, max_length=256)
    allow_public_traffic: bool | None = None
    expose_localhost_ports: bool | None = None
    mask_request_host: str | None = Field(
        default=None, max_length=256, pattern=r"^([A-Za-z0-9_.:\[\]-]|\$\{PORT\})*$"
    )
    rules: Any = None
    egress_proxy: Any = None
    dns_servers: Any = None
    https_ports: Any = None


class AutoResume(Body):
    enabled: bool


class Options(Body):
    """What lasts through a pause, and passes to a fork."""

    template: str = Field("base", alias="templateID", min_length=1, max_length=256)
    metadata: dict[str, str] | None = None
    env_vars: dict[str, str] | None = None
    internet: bool | None = Field(None, alias="allow_internet_access")
    network: Network | None = None
    memory_mb: int | None = Field(None, alias="memoryMB", gt=0, le=1 << 30)
    auto_pause: bool | None = None
    auto_resume: AutoResume | None = None


class Creation(Options):
    timeout: Seconds = None
    # Every sandbox needs its access token, whatever this says.
    secure: bool | None = None
    # Only files are ever kept. Older SDKs send true unasked, so it cannot be refused.
    auto_pause_memory: bool | None = None
    cpu_count: Any = None
    paused_retention_seconds: Any = None
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None

    def options(self) -> Options:
        for asked, what, remedy in (
            (self.mcp is not None, "E2B's MCP gateway", "oxios mcp serves tools"),
            (self.iam, "workload identity", "give the key a --secret"),
            (self.volume_mounts, "E2B's volumes", "start from a snapshot"),
            (self.cpu_count is not None, "a number of CPUs", "limit the key with --cpu"),
            (self.paused_retention_seconds is not None, "a retention time", "give the key a --ttl"),
        ):
            if asked:
                raise unsupported(what, remedy)
        return Options(**{name: getattr(self, name) for name in Options.model_fields})


def link_for(key: Token, options: Options) -> Restriction:
    """With no folder that any of the key's sandboxes could write, and not the key's project."""
    held = key._held
    theirs = [*held.write, *filter(None, [held.workspace])]
    readable = held.read if held.volume is None else on_host(held.read)
    shown = [path for path in readable if not any(meet_paths(path, each) for each in theirs)]
    terms: dict[str, Any] = {"label": "e2b", "workspace": HOME, "read": shown, "write": []}
    terms["net"] = _hosts(options, offline=not held.net)
    if options.memory_mb:
        # Refuses more than the key has.
        key.narrow(memory=options.memory_mb << 20)
        terms["memory"] = options.memory_mb << 20
    link = restriction(terms, time.time())
    link.volume = ""
    return link


def _hosts(options: Options, *, offline: bool) -> list[str] | None:
    """None leaves the key's own."""
    network = options.network or Network()
    for name in ("rules", "egress_proxy", "dns_servers", "https_ports"):
        if getattr(network, name):
            raise unsupported(f"the network option {name}")
    closed = options.internet is False or _EVERYWHERE in (network.deny_out or ())
    if network.allow_out or closed:
        return [*map(_host, network.allow_out or ())]
    if network.deny_out and not offline:
        raise unsupported("denying only some addresses", "list what is allowed in allow_out")
    return [] if network.allow_out is not None and not network.deny_out else None


def _host(entry: str) -> str:
    if entry == _EVERYWHERE:
        return "*"
    try:
        block = ipaddress.ip_network(entry)
    except ValueError:
        if "/" in entry:
            raise Failure(400, f"{entry!r} is not a host or a block of addresses") from None
        return entry
    if block.num_addresses > 1:
        raise unsupported(f"the block of addresses {entry}", "name each host")
    return f"[{block[0]}]" if block.version == 6 else str(block[0])
