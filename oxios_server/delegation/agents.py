"""Agents that the kernel runs, each as a client of its own gate."""

from __future__ import annotations

import time
from contextlib import ExitStack, suppress

from oxios._scopes import KINDS
from oxios.errors import BudgetExceeded, PermissionDenied, Unavailable
from oxios.v1 import agent_pb2 as pb
from oxios.v1.grant_pb2 import Budget
from oxios_server.authority.account import record_body
from oxios_server.authority.budgets import Budgets
from oxios_server.delegation import checks, seeds
from oxios_server.delegation.board import MAX_AGENTS, Handle
from oxios_server.delegation.table import Item, Table
from oxios_server.home import HomeFull
from oxios_server.store.ledger import Bounds, Where

MAX_DEPTH = 4
_LISTED_CHARS = 200


class Roster(Table[pb.Agent]):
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
        self._board.store.revoke(agent.link, record)


class Agents(Handle):
    @property
    def _roster(self) -> Roster:
        return Roster(self._board)

    def spawn(self, request: pb.SpawnAgentRequest) -> pb.Agent:
        from oxios_server.delegation import hosting

        board, roster = self._board, self._roster
        token = board.deeds.token_of(self._caller)
        persona = hosting.persona(board.client(token), request.persona)
        sown = seeds.sowing(request, token, self._caller.grant, persona.role if persona else "")
        parent = self._parent()
        with ExitStack() as held, ExitStack() as failing:
            if not board.seats.acquire(blocking=False):
                raise Unavailable(f"this kernel already runs {MAX_AGENTS} agents", retry_after=5)
            held.callback(board.seats.release)
            run = hosting.prepare(board.client(token), sown, persona)
            own = board.deeds.caller_of(run.kernel.token)
            failing.callback(
                board.store.revoke, own.id, self._account.body("revoke", revoked=own.id)
            )
            agent = pb.Agent(
                id=roster.new_id(),
                name=request.name,
                state=pb.AGENT_STATE_RUNNING,
                goal=request.goal,
                model=sown.model,
                link=own.id,
                parent=parent,
                spaces=own.grant.spaces,
                started_at=checks.moment(time.time()),
            )
            # Registered before the check, as a call is, so that no revocation can miss it.
            work = held.enter_context(board.registry.add(own))
            work.about = {**self._account.about, "id": agent.id}
            self._account.check_live()
            if request.skills:
                run.kernel.a2a.publish(name=request.name, skills=request.skills)
            kernel = held.enter_context(roster.attending(agent.id))
            roster.put(agent.id, own.ids, agent, key=parent, kernel=kernel)
            failing.callback(roster.delete, agent.id)
            self._account.record("spawn", agent=agent.id, link=own.id)
            self._work.check()
            hosting.Host(board, roster, agent.id, run, work).start(held)
            failing.pop_all()
        return agent

    def page(self, request: pb.ListAgentsRequest) -> tuple[list[pb.Agent], str]:
        items, token = self._roster.page(self._caller, request, open=request.running or None)
        agents = [item.value for item in items]
        if request.space:
            agents = [a for a in agents if KINDS["spaces"].covers(a.spaces, request.space)]
        for agent in agents:
            agent.goal, agent.output = agent.goal[:_LISTED_CHARS], agent.output[:_LISTED_CHARS]
        return agents, token

    def wait(self, id: str, seconds: float) -> pb.Agent:
        return self._roster.wait(self._work, self._roster.reach(self._caller, id), seconds)

    def kill(self, id: str) -> pb.Agent:
        item = self._roster.reach(self._caller, id)
        if item.value.link in self._caller.ids:
            raise PermissionDenied("an agent cannot kill itself", remedy="call finish")
        self._board.standing.check_reach(self._caller, item.value.link)
        # The revocation ends it, whether or not there is room to say why.
        with suppress(HomeFull):
            self._roster.update(id, lambda agent: setattr(agent, "stop", "killed"))
        if item.row.open:
            self._revoke(item.value.link)
        return self.wait(id, 0)

    def budget(self, id: str) -> Budget:
        left = Budget()
        link = self._roster.reach(self._caller, id).value.link
        limits = Budgets(self._board.store, self._caller, self._board.standing).check(link)
        for limit in sorted(limits, key=lambda each: each.left, reverse=True):
            setattr(left, limit.kind, type(getattr(left, limit.kind))(max(0, limit.left)))
        return left

    def _parent(self) -> str:
        """The nearest agent above the caller. Narrowing in between does not hide one."""
        ids = self._caller.ids
        running = self._roster.find(Where(tree=ids[0], open=True), -1)
        above = sorted((ids.index(i.value.link), i.row.id) for i in running if i.value.link in ids)
        if len(above) >= MAX_DEPTH:
            raise BudgetExceeded(f"agents can be nested at most {MAX_DEPTH} deep")
        return above[-1][1] if above else ""
