"""The ledger's rows for agents."""

from __future__ import annotations

from oxios.v1 import agent_pb2 as pb
from oxios_server.core.account import record_body
from oxios_server.core.store.ledger import Bounds
from oxios_server.core.tables import Item, Table


class AgentTable(Table[pb.Agent]):
    """The key is the parent agent, or empty."""

    kind = "agent"
    message = pb.Agent
    bounds = Bounds(live=32, kept=200, live_per_key=8)
    full = "32 agents are already running under this minted token"
    full_key = "8 agents are already running side by side here; wait for one to end"

    def wind_up(self, item: Item[pb.Agent]) -> None:
        agent = item.value
        agent.state, agent.stop = pb.AGENT_STATE_INTERRUPTED, "kernel_died"
        agent.ended_at.GetCurrentTime()
        # Its card, tasks and jobs end with it.
        record = record_body("revoke", agent.id, item.row.links, revoked=agent.link)
        self._core.store.revoke(agent.link, record)
