"""The stored jobs."""

from __future__ import annotations

from oxios.errors import InvalidToken, TokenExpired
from oxios.v1 import cron_pb2 as pb
from oxios_server.core.store.ledger import Bounds, Row
from oxios_server.core.tables import Item, Table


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
