"""Adding, removing and triggering jobs."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from oxios._shared.catalog import catalog
from oxios._shared.token import Token
from oxios.errors import Conflict, InvalidRequest
from oxios.v1 import cron_pb2 as pb
from oxios.v1.exec_pb2 import RunRequest
from oxios_policies import decide
from oxios_server.core.gate.refusals import denied
from oxios_server.core.home import HomeFull
from oxios_server.domains import checks
from oxios_server.domains.agents import seeds
from oxios_server.domains.cron.firing import Firings, fire
from oxios_server.domains.cron.jobs import Claims, Jobs
from oxios_server.domains.cron.schedule import NEVER, Schedule
from oxios_server.domains.handle import LedgerHandle
from oxios_server.runtime.command import command_for


class Handlers(LedgerHandle):
    def add(self, request: pb.AddJobRequest) -> pb.AddJobResponse:
        checks.storable(request)
        if (due := Schedule(request.expression, request.time_zone).after(time.time())) == NEVER:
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
            raise denied(refusal)
        job = pb.Job(id=id, definition=request, link=own.id, next_at=checks.moment(due))
        deed = core.stored_tokens.write(token)
        jobs.put(id, own.ids, job, rank=due, expires=own.grant.expires_at, deed=deed)
        core.store.remember(own.links)
        self._account.record("schedule", job=id, link=own.id)
        return pb.AddJobResponse(job=job)

    def list_(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        jobs, token = self._page(Jobs(self._core), request)
        return pb.ListJobsResponse(jobs=jobs, next_page_token=token)

    def remove(self, request: pb.RemoveJobRequest) -> pb.RemoveJobResponse:
        jobs = Jobs(self._core)
        self._revoke(jobs.reach(self._caller, request.id).value.link)
        # The job has ended with its link, even if there is no room to take it off the list.
        with suppress(HomeFull):
            jobs.delete(request.id)
        return pb.RemoveJobResponse()

    def trigger(self, request: pb.TriggerJobRequest) -> pb.TriggerJobResponse:
        wait = checks.seconds("wait_seconds", request.wait_seconds, 0, 86_400)
        job = Jobs(self._core).reach(self._caller, request.id)
        if not job.row.open:
            raise Conflict(f"{request.id} has ended with its token")
        firing = fire(self._core, job, None)
        return pb.TriggerJobResponse(firing=self._wait(Firings(self._core), firing.id, wait))

    def history(self, request: pb.ListFiringsRequest) -> pb.ListFiringsResponse:
        job = Jobs(self._core).reach(self._caller, request.id)
        Claims(self._core).sweep(job.row.links[0])
        firings, token = self._page(Firings(self._core), request, key=request.id)
        return pb.ListFiringsResponse(firings=firings, next_page_token=token)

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
