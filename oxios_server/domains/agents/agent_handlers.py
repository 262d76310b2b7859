"""Agents that the kernel runs, each as a client of its own gate."""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack, suppress
from typing import Self

from oxios._shared.scopes import KINDS
from oxios.errors import BudgetExceeded, PermissionDenied, Unavailable
from oxios.v1 import agent_pb2 as pb
from oxios.v1.grant_pb2 import Budget
from oxios_server.core.budgets import Budgets
from oxios_server.core.context import Core
from oxios_server.core.home import HomeFull
from oxios_server.core.store.ledger import Where
from oxios_server.domains import checks
from oxios_server.domains.agents import hosting, seeds
from oxios_server.domains.agents.background import client, hand_over
from oxios_server.domains.agents.table import AgentTable
from oxios_server.domains.handle import LedgerHandle

MAX_AGENTS = 128
MAX_DEPTH = 4
_LISTED_CHARS = 200


class _Seats(threading.Semaphore):
    @classmethod
    def open(cls, core: Core) -> Self:
        return cls(MAX_AGENTS)


class Handlers(LedgerHandle):
    @property
    def _table(self) -> AgentTable:
        return AgentTable(self._core)

    def spawn(self, request: pb.SpawnAgentRequest) -> pb.SpawnAgentResponse:
        checks.storable(request)
        core, table = self._core, self._table
        token = core.stored_tokens.token_of(self._caller)
        persona = hosting.persona(client(core, token), request.persona)
        plan = seeds.plan(request, token, self._caller.grant, persona.role if persona else "")
        parent = self._parent()
        with ExitStack() as held, ExitStack() as failing:
            if not core.part(_Seats).acquire(blocking=False):
                raise Unavailable(f"this kernel already runs {MAX_AGENTS} agents", retry_after=5)
            held.callback(core.part(_Seats).release)
            run = hosting.prepare(client(core, token), plan, persona)
            own = core.stored_tokens.caller_of(run.kernel.token)
            failing.callback(
                core.store.revoke, own.id, self._account.body("revoke", revoked=own.id)
            )
            agent = pb.Agent(
                id=table.new_id(),
                name=request.name,
                state=pb.AGENT_STATE_RUNNING,
                goal=request.goal,
                model=plan.model,
                link=own.id,
                parent=parent,
                spaces=own.grant.spaces,
                started_at=checks.moment(time.time()),
            )
            # Registered before the check, as a call is, so that no revocation can miss it.
            work = held.enter_context(core.registry.add(own))
            work.about = {**self._account.about, "id": agent.id}
            self._account.check_live()
            if request.skills:
                run.kernel.a2a.publish(name=request.name, skills=request.skills)
            kernel = held.enter_context(table.attending(agent.id))
            table.put(agent.id, own.ids, agent, key=parent, kernel=kernel)
            failing.callback(table.delete, agent.id)
            self._account.record("spawn", agent=agent.id, link=own.id)
            self._work.check()
            work.on_stop(lambda why: run.cancel())
            hand_over(held, hosting.Host(core, agent.id, run, work).live, "oxios-agent")
            failing.pop_all()
        return pb.SpawnAgentResponse(agent=agent)

    def list_(self, request: pb.ListAgentsRequest) -> pb.ListAgentsResponse:
        agents, token = self._page(self._table, request, open=request.running or None)
        if request.space:
            agents = [a for a in agents if KINDS["spaces"].covers(a.spaces, request.space)]
        for agent in agents:
            agent.goal, agent.output = agent.goal[:_LISTED_CHARS], agent.output[:_LISTED_CHARS]
        return pb.ListAgentsResponse(agents=agents, next_page_token=token)

    def get(self, request: pb.GetAgentRequest) -> pb.GetAgentResponse:
        return pb.GetAgentResponse(agent=self._wait(self._table, request.id, 0))

    def wait(self, request: pb.WaitAgentRequest) -> pb.WaitAgentResponse:
        agent = self._wait(self._table, request.id, checks.wait(request, 300))
        return pb.WaitAgentResponse(agent=agent)

    def kill(self, request: pb.KillAgentRequest) -> pb.KillAgentResponse:
        item = self._table.reach(self._caller, request.id)
        if item.value.link in self._caller.ids:
            raise PermissionDenied("an agent cannot kill itself", remedy="call finish")
        self._core.link_states().check_reach(self._caller, item.value.link)
        # The revocation ends it, whether or not there is room to say why.
        with suppress(HomeFull):
            self._table.update(request.id, lambda agent: setattr(agent, "stop", "killed"))
        if item.row.open:
            self._revoke(item.value.link)
        else:
            # Its link may have been revoked only this moment, by its end or by reading its row.
            self._stop_revoked()
        return pb.KillAgentResponse(agent=self._wait(self._table, request.id, 0))

    def budget(self, request: pb.GetAgentBudgetRequest) -> pb.GetAgentBudgetResponse:
        left = Budget()
        link = self._table.reach(self._caller, request.id).value.link
        limits = Budgets(self._core.store, self._caller, self._core.link_states()).check(link)
        for limit in sorted(limits, key=lambda each: each.left, reverse=True):
            setattr(left, limit.kind, type(getattr(left, limit.kind))(max(0, limit.left)))
        return pb.GetAgentBudgetResponse(left=left)

    def _parent(self) -> str:
        """The nearest agent above the caller. Narrowing in between does not hide one."""
        ids = self._caller.ids
        running = self._table.find(Where(tree=ids[0], open=True), -1)
        above = sorted((ids.index(i.value.link), i.row.id) for i in running if i.value.link in ids)
        if len(above) >= MAX_DEPTH:
            raise BudgetExceeded(f"agents can be nested at most {MAX_DEPTH} deep")
        return above[-1][1] if above else ""
