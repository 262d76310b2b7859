"""Adding and removing jobs, and the clock that fires them."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any

from oxios._shared.catalog import catalog
from oxios._shared.token import Token
from oxios.errors import (
    Conflict,
    InvalidRequest,
    OxiosError,
    PermissionDenied,
)
from oxios.v1 import cron_pb2 as pb
from oxios.v1.exec_pb2 import RunRequest
from oxios_policies import decide
from oxios_server.core import log
from oxios_server.core.context import Core
from oxios_server.core.home import HomeFull
from oxios_server.core.pages import Paged
from oxios_server.core.store.ledger import Where
from oxios_server.core.tables import Attendance, Item
from oxios_server.domains import checks
from oxios_server.domains.agents import seeds
from oxios_server.domains.cron.claims import Claims, record_of
from oxios_server.domains.cron.firing import Firings, fire
from oxios_server.domains.cron.jobs import Jobs
from oxios_server.domains.cron.schedule import NEVER, Schedule
from oxios_server.domains.handle import LedgerHandle
from oxios_server.runtime.command import command_for

# A sleep does not notice a suspended machine or a clock that was set.
_LONGEST_SLEEP = 30
_RETRY_SECONDS = 5


def _schedule(job: pb.AddJobRequest) -> Schedule:
    return Schedule(job.expression, job.time_zone, job.catch_up)


class Cron(LedgerHandle):
    def add(self, request: pb.AddJobRequest) -> pb.Job:
        if (due := _schedule(request).after(time.time())) == NEVER:
            raise InvalidRequest(f"{request.expression!r} never comes")
        core, jobs = self._core, Jobs(self._core)
        id = jobs.new_id()
        token = self._token(request, f"job {checks.name(request.name) or id}")
        own = core.stored_tokens.caller_of(token)
        rpc = catalog()["agent.spawn" if request.HasField("agent") else "exec.run"]
        # Better now than at every firing.
        if refusal := (
            decide.rpc(own.grant, rpc)
            or (request.argv and decide.command(own.grant, request.argv))
            or (request.shell and decide.shell(own.grant))
        ):
            raise PermissionDenied(str(refusal), missing=refusal.asked, flag=refusal.flag)
        job = pb.Job(id=id, definition=request, link=own.id, next_at=checks.moment(due))
        deed = core.stored_tokens.write(token)
        jobs.put(id, own.ids, job, rank=due, expires=own.grant.expires_at, deed=deed)
        core.store.remember(own.links)
        self._account.record("schedule", job=id, link=own.id)
        return job

    def page(self, request: Paged) -> tuple[list[pb.Job], str]:
        items, token = Jobs(self._core).page(self._caller, request)
        return [item.value for item in items], token

    def remove(self, id: str) -> None:
        jobs = Jobs(self._core)
        self._revoke(jobs.reach(self._caller, id).value.link)
        # The job has ended with its link, even if there is no room to take it off the list.
        with suppress(HomeFull):
            jobs.delete(id)

    def trigger(self, request: pb.TriggerJobRequest) -> pb.Firing:
        wait = checks.seconds("wait_seconds", request.wait_seconds, 0, 86_400)
        job, firings = Jobs(self._core).reach(self._caller, request.id), Firings(self._core)
        if not job.row.open:
            raise Conflict(f"{request.id} has ended with its token")
        firing = fire(self._core, job, None)
        return firings.wait(self._work, firings.reach(self._caller, firing.id), wait)

    def history(self, request: pb.ListFiringsRequest) -> tuple[list[pb.Firing], str]:
        job = Jobs(self._core).reach(self._caller, request.id)
        Claims(self._core).sweep(job.row.links[0])
        items, token = Firings(self._core).page(self._caller, request, key=request.id)
        return [item.value for item in items], token

    def _token(self, request: pb.AddJobRequest, label: str) -> Token:
        grant, token = self._caller.grant, self._core.stored_tokens.token_of(self._caller)
        if sum(map(bool, (request.argv, request.shell, request.HasField("agent")))) != 1:
            raise InvalidRequest("give one of argv, shell and agent")
        terms: dict[str, Any] = {}
        if request.HasField("agent"):
            if request.HasField("access") or request.cwd or request.timeout_seconds:
                raise InvalidRequest("access, cwd and timeout_seconds are for a command")
            seeds.plan(request.agent, token, grant)
        else:
            command = RunRequest(
                argv=request.argv,
                shell=request.shell,
                cwd=request.cwd,
                timeout_seconds=request.timeout_seconds,
            )
            command_for(command, grant, None)
            if request.HasField("access"):
                terms = {**checks.NOTHING, "exec": None, **checks.terms(request.access, grant)}
        return token.narrow(**terms, label=label)


def tick(core: Core, now: float) -> float:
    """Fires what is due at `now`, and returns when to look again."""
    Claims(core).sweep()
    jobs = Jobs(core)
    while found := jobs.find(Where(open=True, lapsed=False, ranked=True), 1):
        (job,) = found
        if job.row.rank > now:
            return job.row.rank
        _advance(core, job, now)
    return NEVER


def _advance(core: Core, job: Item[pb.Job], now: float) -> None:
    jobs, firings = Jobs(core), Firings(core)
    try:
        step = _schedule(job.value.definition).step(job.row.rank, now)
    except InvalidRequest as error:
        # Such as a time zone that this machine lacks. It must not hold up the other jobs.
        if jobs.swap(job, rank=now + 3600):
            firings.note(job, pb.Firing(state=pb.FIRING_STATE_REFUSED, message=error.message))
        return
    job.value.ClearField("next_at")
    if step.next != NEVER:
        job.value.next_at.CopyFrom(checks.moment(step.next))
    missed = lost = None
    if step.missed is not None:
        missed = record_of(job.row.id, step.missed, pb.FIRING_STATE_MISSED, "no kernel was serving")
    if step.fire is not None:
        why = "its kernel died, or lost its database, before it could start"
        lost = record_of(job.row.id, step.fire, pb.FIRING_STATE_STOPPED, why)
    with Claims(core).held(job, [*filter(None, (missed, lost))]):
        # Of the kernels that saw it due, one wins this. It comes first, so nothing fires twice.
        if not jobs.swap(job, rank=step.next):
            return
        if missed:
            firings.note(job, missed)
        if lost:
            fire(core, job, step.fire, lost.id)


class Clock:
    """Sleeps until a job is due or something changes. With no jobs it never wakes by itself."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._thread = threading.Thread(target=self._keep_time, name="oxios-cron", daemon=True)

    def start(self) -> None:
        """It stops as the kernel starts to drain."""
        self._thread.start()
        self._core.on_drain.callback(self._thread.join)

    def _keep_time(self) -> None:
        changes, draining = self._core.peers.changes, self._core.draining
        while True:
            seen = changes.count
            if draining.is_set():
                return
            try:
                while unsettled := self._core.part(Attendance).unsettled:
                    unsettled[0]()
                    unsettled.popleft()
                left = tick(self._core, time.time()) - time.time()
            except (OxiosError, OSError, RuntimeError):
                log.failure("jobs could not be fired")
                seen, left = changes.count, _RETRY_SECONDS
            if not draining.is_set():
                changes.wait(seen, None if left == NEVER else min(left, _LONGEST_SLEEP))
