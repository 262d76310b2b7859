"""The clock that fires jobs."""

from __future__ import annotations

import threading
import time

from oxios.errors import InvalidRequest, OxiosError
from oxios.v1 import cron_pb2 as pb
from oxios_server.core import log
from oxios_server.core.context import Core
from oxios_server.core.store.ledger import Where
from oxios_server.core.tables import Attendance, Item
from oxios_server.domains import checks
from oxios_server.domains.cron.firing import Firings, fire
from oxios_server.domains.cron.jobs import Claims, Jobs, record_of
from oxios_server.domains.cron.schedule import NEVER, Schedule

# A sleep does not notice a suspended machine or a clock that was set.
_LONGEST_SLEEP = 30
_RETRY_SECONDS = 5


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
    jobs, firings, said = Jobs(core), Firings(core), job.value.definition
    try:
        step = Schedule(said.expression, said.time_zone, said.catch_up).step(job.row.rank, now)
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


def start_clock(core: Core) -> None:
    """It stops as the kernel starts to drain."""
    thread = threading.Thread(target=_keep_time, args=(core,), name="oxios-cron", daemon=True)
    thread.start()
    core.on_drain.callback(thread.join)


def _keep_time(core: Core) -> None:
    """Sleeps until a job is due or something changes. With no jobs it never wakes by itself."""
    changes, draining = core.peers.changes, core.draining
    while True:
        seen = changes.count
        if draining.is_set():
            return
        try:
            while unsettled := core.part(Attendance).unsettled:
                unsettled[0]()
                unsettled.popleft()
            left = tick(core, time.time()) - time.time()
        except (OxiosError, OSError, RuntimeError):
            log.failure("jobs could not be fired")
            seen, left = changes.count, _RETRY_SECONDS
        if not draining.is_set():
            changes.wait(seen, None if left == NEVER else min(left, _LONGEST_SLEEP))
