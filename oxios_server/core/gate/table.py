"""The gate's table: each rpc's declaration beside its handler. A gap in either stops start-up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from oxios._shared.catalog import Rpc
from oxios.v1 import options_pb2 as options
from oxios_server.core.account import Urgency
from oxios_server.core.gate.fields import Marked, marked

Handler = Callable[..., Any]
# What goes on working when the disk is full. None of them starts anything.
URGENT = {
    **dict.fromkeys(("tokens.revoke", "tokens.rotate", "stages.discard"), Urgency.STOPS),
    **dict.fromkeys(("sandboxes.close", "browser.close", "processes.signal"), Urgency.STOPS),
    **dict.fromkeys(("agent.kill", "cron.remove"), Urgency.STOPS),
    **dict.fromkeys(("tokens.inspect", "tokens.tree", "tools.list", "work.list"), Urgency.SHOWS),
    **dict.fromkeys(("stages.list", "sandboxes.list", "processes.list"), Urgency.SHOWS),
    **dict.fromkeys(("agent.list", "cron.list", "audit.export", "audit.verify"), Urgency.SHOWS),
}


@dataclass(frozen=True)
class Entry:
    rpc: Rpc
    handler: Handler
    fields: tuple[Marked, ...]
    urgency: Urgency = Urgency.NONE


def build(rpcs: Iterable[Rpc], handlers: Mapping[str, Handler]) -> dict[str, Entry]:
    """The entries by gRPC path. Raises ValueError."""
    by_name = {rpc.name: rpc for rpc in rpcs}
    for rpc in by_name.values():
        if not (rpc.service and rpc.rights and all(rpc.rights) and rpc.resource and rpc.effect):
            raise ValueError(f"{rpc.path} does not declare its right, resource and effect")
        if rpc.resource == options.RESOURCE_SHELL or rpc.tool not in by_name:
            raise ValueError(f"{rpc.path} has a declaration that the gate cannot enforce")
        if rpc.name not in handlers:
            raise ValueError(f"{rpc.path} has no handler")
    return {
        rpc.path: Entry(
            rpc,
            handlers[rpc.name],
            tuple(marked(rpc.method.input_type)),
            URGENT.get(rpc.name, Urgency.NONE),
        )
        for rpc in by_name.values()
    }
