"""What the links in one caller's reach have used over a range of time.

Whole minutes come from the store's totals. Only a minute that the range cuts is read from the log.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Self

from google.protobuf.timestamp_pb2 import Timestamp

from oxios._shared.token import read_caveat
from oxios.errors import InvalidRequest, NotFound
from oxios.v1 import budget_pb2 as pb
from oxios_server.core import pages
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.store import KnownLink, Store
from oxios_server.core.store.log_index import Wanted
from oxios_server.core.store.usage import ALL, MINUTE, Totals, of_record
from oxios_server.runtime.tally import Tallies

_PAGE = 1000
_MAX_LABEL = 256
# The start of the year 9999.
_LAST = 253_370_764_800


@dataclass(frozen=True)
class Usage:
    _store: Store
    _tallies: Tallies
    _caller: Caller

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.store, core.part(Tallies), call.caller)

    def report(self, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
        since, until = _moment(request, "since", 0), _moment(request, "until", _LAST)
        if since > until:
            raise InvalidRequest("since is after until")
        link = self._link(request.id)
        id = link.id if link else ALL
        children, token = self._children(id, request) if request.by_child else ([], "")
        ids = [id, *(child.id for child in children)]
        self._tallies.report(self._caller)
        minutes = {int(edge // MINUTE) + step for edge in (since, until) for step in (0, 1)}
        totals = self._store.usage(ids, minutes)
        reply = pb.GetUsageResponse(id=id, next_page_token=token)
        if max(since, link.first_seen if link else 0) < totals.since:
            if request.HasField("since") or until <= totals.since:
                raise NotFound(
                    f"usage is counted only since oxios was upgraded, at {_text(totals.since)}",
                    remedy="ask for a later range",
                )
            reply.counted_since.FromMilliseconds(int(totals.since * 1000))
        start, end = (self._before(edge, ids, totals) for edge in (since, until))
        reply.total.CopyFrom(_message(end[id] - start[id]))
        for child in children:
            label = read_caveat(child.restriction.encode()).label[:_MAX_LABEL]
            used = _message(end[child.id] - start[child.id])
            reply.children.add(id=child.id, label=label, total=used)
        return reply

    def _link(self, id: str) -> KnownLink | None:
        """None is every link."""
        if not id and self._caller.grant.owner:
            return None
        if not re.fullmatch("([0-9a-f]{32})?", id):
            raise InvalidRequest("id is not a link's id (32 hexadecimal digits)")
        known = self._store.lineage(id or self._caller.id)
        if not (known and self._caller.reaches(tuple(link.id for link in known))):
            raise NotFound(
                f"no link {id} is known beneath this token",
                remedy="a narrowed token becomes known with its first call",
            )
        return known[-1]

    def _children(self, id: str, request: pb.GetUsageRequest) -> tuple[list[KnownLink], str]:
        size, after = pages.size(request.page_size, _PAGE, _PAGE), pages.number(request.page_token)
        fetch = partial(self._store.children, id, after or 0)
        return pages.page(fetch, size, lambda link: link.position)

    def _before(self, edge: float, ids: Sequence[str], totals: Totals) -> dict[str, Counter[str]]:
        """What each had used by then. The first of `ids` is above the others."""
        minute, top = int(edge // MINUTE), ids[0]
        found = {id: totals.before[id, minute].copy() for id in ids}
        unread = totals.before[top, minute + 1] - found[top]
        if edge % MINUTE == 0 or not unread:
            return found
        early: dict[str, Counter[str]] = defaultdict(Counter)
        start, after = minute * MINUTE, 0
        wanted = Wanted((top,) if top else (), since=start, until=start + MINUTE)
        while after < totals.sequence and (records := self._store.search(wanted, after)):
            after = records[-1].sequence
            for record in (r for r in records if r.sequence <= totals.sequence and top in r.body):
                at, links, used = of_record(record.body)
                if top in links and at // MINUTE == minute:
                    unread -= Counter(used)
                    for id in links if at < edge else ():
                        early[id].update(used)
        if unread:
            raise NotFound(
                f"the audit records around {_text(edge)} were archived,"
                " so the range can no longer start or end inside that minute",
                remedy=f"use a whole minute, such as {_text(start)}",
            )
        return {id: used + early[id] for id, used in found.items()}


def _moment(request: pb.GetUsageRequest, name: str, default: float) -> float:
    if not request.HasField(name):  # type: ignore[arg-type]
        return default
    stamp: Timestamp = getattr(request, name)
    if not (0 <= stamp.seconds < _LAST and 0 <= stamp.nanos < 10**9):
        raise InvalidRequest(f"{name} is not a time from 1970 to 9998")
    return stamp.seconds + stamp.nanos / 1e9


def _text(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _message(used: Counter[str]) -> pb.LinkUsage:
    whole = {kind: min(amount, 2**63 - 1) for kind, amount in used.items()}
    return pb.LinkUsage(cpu_seconds=whole.pop("cpu_microseconds", 0) / 1e6, **whole)
