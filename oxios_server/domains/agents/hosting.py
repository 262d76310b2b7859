"""The thread that runs one spawned agent."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import oxios
from oxios._toolbox.results import fit
from oxios.agent import AgentRuntime, Event, Persona, Result, Run, resolve_cspace
from oxios.agent import Stop as Outcome
from oxios.agent._context import active_persona
from oxios.errors import OxiosError, TokenExpired, Unavailable
from oxios.v1 import agent_pb2 as pb
from oxios_server.core import log
from oxios_server.core.context import Core
from oxios_server.core.work import Stop, Work, wait_for
from oxios_server.domains.agents.seeds import AgentPlan
from oxios_server.domains.agents.table import AgentTable
from oxios_server.domains.channels import Channels, Notice

_OUTPUT_CHARS = 30_000


class _HostedRun(Run):
    # One minted token has room for far fewer of those than of sub-agents.
    _shares_tmp = False

    def _revoke(self) -> None:
        """The host does. A revocation through the gate waits for revoked work, such as this run."""


def persona(kernel: oxios.Kernel, name: str) -> Persona | None:
    if not name:
        return active_persona(kernel)
    found = kernel.persona.get(name=name).persona
    return Persona(found.name, found.prompt, found.role)


def prepare(kernel: oxios.Kernel, plan: AgentPlan, persona: Persona | None) -> Run:
    runtime = AgentRuntime(kernel, plan.model, persona=persona, max_steps=plan.max_steps)
    return _HostedRun(runtime, plan.seed, resolve_cspace(kernel, plan.seed, model=plan.model))


@dataclass(frozen=True)
class Host:
    _core: Core
    _id: str
    _run: Run
    _work: Work

    def live(self) -> None:
        self._end(self._execute())

    def _execute(self) -> pb.Agent:
        try:
            result = self._run.execute(self._note)
            refused = self._core.draining.is_set() and isinstance(result.error, Unavailable)
            return _ending(result, self._work.stopped or (Stop.SHUTDOWN if refused else None))
        except Exception as error:
            log.failure("an agent failed", agent=self._id)
            cause = f"the kernel failed: {type(error).__name__}"
            return pb.Agent(state=pb.AGENT_STATE_FAILED, stop="error", error=cause)

    def _note(self, event: Event) -> None:
        def count(agent: pb.Agent) -> None:
            agent.tool_calls += 1
            agent.last_tool = fit(event.tool, 100)

        if event.kind == "call":
            with suppress(OxiosError):
                AgentTable(self._core).update(self._id, count)

    def _end(self, ending: pb.Agent) -> None:
        core, own = self._core, self._work.caller
        account = core.account(own, self._id)
        if not core.store.revoked_among(own.ids):
            core.store.revoke(own.id, account.body("revoke", revoked=own.id))
        # Only for what is beneath it, so that two agents never wait for each other.
        stopped = core.registry.stop_revoked()
        wait_for([w for w in stopped if own.id in w.caller.ids and w is not self._work])

        def close(agent: pb.Agent) -> None:
            killed = agent.stop == "killed" and ending.state == pb.AGENT_STATE_STOPPED
            agent.MergeFrom(ending)
            agent.stop = "killed" if killed else ending.stop
            agent.ended_at.GetCurrentTime()

        account.record("agent_end", agent=self._id, stop=ending.stop)
        if agent := AgentTable(self._core).update(self._id, close, open=False):
            brief = pb.Agent(id=agent.id, name=agent.name, state=agent.state, stop=agent.stop)
            title = f"{agent.name or agent.id} ended: {agent.stop}"
            core.part(Channels).tell(
                Notice("agent", title, [f"see oxios agents show {agent.id}"], brief)
            )


def _ending(result: Result, stopped: Stop | None) -> pb.Agent:
    state, stop, error = pb.AGENT_STATE_FAILED, str(result.stop), str(result.error or "")
    if result.stop in (Outcome.FINISHED, Outcome.ANSWERED):
        state = pb.AGENT_STATE_DONE
    elif stopped in (Stop.SHUTDOWN, Stop.CUT_OFF):
        state, stop, error = pb.AGENT_STATE_INTERRUPTED, "kernel_stopped", ""
    elif stopped or result.stop is Outcome.TOKEN_ENDED:
        expired = stopped is Stop.EXPIRED or isinstance(result.error, TokenExpired)
        state, stop, error = pb.AGENT_STATE_STOPPED, "expired" if expired else "revoked", ""
    return pb.Agent(
        state=state,
        stop=stop,
        error=fit(error, 1000),
        output=fit(result.output, _OUTPUT_CHARS),
        steps=result.steps,
        input_tokens=result.usage.input_tokens,
        output_tokens=result.usage.output_tokens,
    )
