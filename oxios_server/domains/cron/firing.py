"""One firing of a job. It calls the gate with the job's token, so each is authorized anew."""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import dataclass

import oxios
from oxios._shared.catalog import catalog
from oxios._shared.token import redact
from oxios.errors import BudgetExceeded, InvalidToken, OxiosError
from oxios.v1 import agent_pb2, exec_pb2
from oxios.v1 import cron_pb2 as pb
from oxios_server.core.context import Core
from oxios_server.core.store.ledger import Bounds
from oxios_server.core.tables import Item, Table
from oxios_server.core.work import Work
from oxios_server.domains import checks
from oxios_server.domains.agents.background import client, hand_over
from oxios_server.domains.agents.table import AgentTable
from oxios_server.domains.channels import Channels, Notice

_KEPT_CHARS = 4096
_STOPPED = (exec_pb2.OUTCOME_REVOKED, exec_pb2.OUTCOME_EXPIRED, exec_pb2.OUTCOME_CANCELLED)
_AGENT_STATES = {
    agent_pb2.AGENT_STATE_DONE: pb.FIRING_STATE_SUCCEEDED,
    agent_pb2.AGENT_STATE_FAILED: pb.FIRING_STATE_FAILED,
}


class Firings(Table[pb.Firing]):
    """The key is the job. That only one can be live is what keeps firings from overlapping."""

    kind = "firing"
    message = pb.Firing
    bounds = Bounds(live=64, kept=2000, live_per_key=1, kept_per_key=100)
    full = "too many jobs are running under this minted token"
    full_key = "the firing before it was still running"

    def wind_up(self, item: Item[pb.Firing]) -> None:
        item.value.state = pb.FIRING_STATE_STOPPED
        item.value.message = "its kernel died, or could not record its end"
        item.value.ended_at.GetCurrentTime()

    def note(self, job: Item[pb.Job], firing: pb.Firing) -> pb.Firing:
        """Records a firing that did not start."""
        firing.id, firing.job = firing.id or self.new_id(), job.row.id
        self.put(firing.id, job.row.links, firing, key=job.row.id, open=False)
        _tell(self._core, job.value, firing)
        return firing


def fire(core: Core, job: Item[pb.Job], due: float | None, id: str = "") -> pb.Firing:
    """Returns at once."""
    # An agent whose kernel died is revoked only when its row is read, and its jobs end with it.
    AgentTable(core).sweep(job.row.links[0])
    firings = Firings(core)
    firing = pb.Firing(
        id=id or firings.new_id(),
        job=job.row.id,
        state=pb.FIRING_STATE_RUNNING,
        due_at=None if due is None else checks.moment(due),
        started_at=checks.moment(time.time()),
    )
    try:
        with ExitStack() as held:
            token = core.stored_tokens.read(job.row.deed)
            # Registered before the gate checks the token, so that no revocation can miss it.
            work = held.enter_context(core.registry.add(core.stored_tokens.caller_of(token)))
            work.about = {"tool": "cron.add", "id": firing.id, "request": {"job": job.row.id}}
            kernel = held.enter_context(firings.attending(firing.id))
            firings.put(firing.id, job.row.links, firing, key=job.row.id, kernel=kernel)
            running = _Running(core, client(core, token), job.value, firing.id, work)
            hand_over(held, running.live, "oxios-job")
    except (BudgetExceeded, InvalidToken) as error:
        skipped = isinstance(error, BudgetExceeded)
        firing.state = pb.FIRING_STATE_SKIPPED if skipped else pb.FIRING_STATE_REFUSED
        firing.message = error.message
        firings.note(job, firing)
    return firing


@dataclass(frozen=True)
class _Running:
    core: Core
    kernel: oxios.Kernel
    job: pb.Job
    id: str
    work: Work

    def live(self) -> None:
        ending = self._outcome()
        ending.ended_at.GetCurrentTime()
        firing = Firings(self.core).update(self.id, lambda f: f.MergeFrom(ending), open=False)
        _tell(self.core, self.job, firing or ending)

    def _outcome(self) -> pb.Firing:
        try:
            self.core.account(self.work.caller, self.id).record("fire", job=self.job.id)
            return self._agent() if self.job.definition.HasField("agent") else self._command()
        except OxiosError as error:
            state = pb.FIRING_STATE_STOPPED if self.work.stopped else pb.FIRING_STATE_REFUSED
            return pb.Firing(state=state, message=_end_of(error.message))

    def _command(self) -> pb.Firing:
        job = self.job.definition
        ran = self.kernel.exec.run(
            argv=job.argv, shell=job.shell, cwd=job.cwd, timeout_seconds=job.timeout_seconds
        )
        state = pb.FIRING_STATE_FAILED if ran.exit_code else pb.FIRING_STATE_SUCCEEDED
        return pb.Firing(
            state=pb.FIRING_STATE_STOPPED if ran.outcome in _STOPPED else state,
            exit_code=ran.exit_code,
            output=_end_of((ran.stdout_cut.tail or ran.stdout).decode(errors="replace")),
            errors=_end_of((ran.stderr_cut.tail or ran.stderr).decode(errors="replace")),
            message=_end_of(ran.message),
        )

    def _agent(self) -> pb.Firing:
        rpc, table = catalog()["agent.spawn"], AgentTable(self.core)
        id = self.kernel._transport.unary(
            rpc.path, self.job.definition.agent, rpc.response, None
        ).agent.id
        Firings(self.core).update(self.id, lambda firing: setattr(firing, "agent", id))
        agent = table.wait(self.work, table.reach(self.work.caller, id), float("inf"))
        state = _AGENT_STATES.get(agent.state, pb.FIRING_STATE_STOPPED)
        message = "" if state == pb.FIRING_STATE_SUCCEEDED else agent.error or agent.stop
        return pb.Firing(state=state, output=_end_of(agent.output), message=message)


def _end_of(text: str) -> str:
    return redact(text)[-_KEPT_CHARS:]


def _tell(core: Core, job: pb.Job, firing: pb.Firing) -> None:
    """Without its output, which may be for fewer eyes than a channel has."""
    brief = pb.Firing()
    brief.CopyFrom(firing)
    brief.output = brief.errors = ""
    state = pb.FiringState.Name(firing.state).rpartition("_")[2].lower()
    lines = [*filter(None, [firing.message]), f"see oxios cron history {job.id}"]
    core.part(Channels).tell(
        Notice("job", f"{job.definition.name or job.id} {state}", lines, brief)
    )
