"""The stored jobs, and a kernel's claim that it is about to fire one.

Moving a job on and recording its firing are two writes. The claim is stored before both and removed
after them, so after a crash whoever finds it abandoned writes the record that is missing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from oxios.errors import InvalidToken, TokenExpired
from oxios.v1 import cron_pb2 as pb
from oxios_server.core.store.ledger import Bounds, Row, Where
from oxios_server.core.tables import Item, Table
from oxios_server.domains import checks
from oxios_server.domains.cron.firing import Firings

_LIVE = 1024


class Jobs(Table[pb.Job]):
    """The rank is when it is next due."""

    kind = "job"
    message = pb.Job
    bounds = Bounds(live=64, kept=64)
    full = "64 jobs are already scheduled under this minted token"

    def abandoned(self, row: Row) -> bool:
        try:
            self._core.stored_tokens.read(row.deed)
        except InvalidToken as error:
            # Its key was rotated out. A damaged token is left for each firing to report.
            return row.lapsed or isinstance(error, TokenExpired)
        return row.lapsed

    def wind_up(self, item: Item[pb.Job]) -> None:
        item.value.ended = True
        item.value.ClearField("next_at")


def record_of(job: str, due: float, state: pb.FiringState.ValueType, why: str) -> pb.Firing:
    """Its id is the same on every kernel, by which each can tell whether it has been written."""
    digest = hashlib.sha256(f"{job} {due} {state}".encode()).hexdigest()
    id = f"{Firings.kind}-{digest[:12]}"
    return pb.Firing(id=id, job=job, state=state, due_at=checks.moment(due), message=why)


class Claims(Table[pb.ListFiringsResponse]):
    """The key is the job, the rank is when it was due, and the value is what to record."""

    kind = "claim"
    message = pb.ListFiringsResponse
    bounds = Bounds(live=_LIVE, kept=0)
    full = "too many jobs are being fired under this minted token"

    @contextmanager
    def held(self, job: Item[pb.Job], records: Sequence[pb.Firing]) -> Iterator[None]:
        id, row = self.new_id(), job.row
        with self.attending(id) as kernel:
            value = pb.ListFiringsResponse(firings=records)
            self.put(id, row.links, value, key=row.id, rank=row.rank, kernel=kernel)
            yield
            self.delete(id)

    def wind_up(self, item: Item[pb.ListFiringsResponse]) -> None:
        # In the order of the writes, so that a kernel that is making them now is not missed.
        job = Jobs(self._core).get(item.row.key)
        if job is None or job.row.rank == item.row.rank:
            return
        rivals = self._ledger.find(self.kind, Where(key=job.row.id, open=True), _LIVE)
        if any(row.rank == item.row.rank and not self.abandoned(row) for row in rivals):
            return
        firings = Firings(self._core)
        for record in item.value.firings:
            if firings.get(record.id) is None:
                firings.note(job, record)
