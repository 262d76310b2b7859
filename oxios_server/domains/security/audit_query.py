"""The audit records of one caller's subtree."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from oxios.v1 import security_pb2 as pb
from oxios_server.core.audit_log import AuditLog
from oxios_server.core.store import Record
from oxios_server.core.store.log_index import Wanted
from oxios_server.domains.handle import LedgerHandle


class AuditQuery(LedgerHandle):
    def problem(self) -> str:
        """What is wrong with the whole chain, since a part of one proves nothing."""
        core = self._core
        return AuditLog(core.store, self._account, self._work, core.draining).verify().problem

    def matching(self, wanted: pb.AuditFilter, after: int) -> Iterator[tuple[Record, Any]]:
        """Each record with its parsed body."""
        own = "" if self._caller.grant.owner else self._caller.id
        links = [link for link in (own, wanted.link) if link]
        since = wanted.since.ToNanoseconds() / 1e9
        until = wanted.until.ToNanoseconds() / 1e9 if wanted.HasField("until") else float("inf")
        query = Wanted(tuple(links), wanted.event, wanted.tool, since, until)
        while records := self._core.store.search(query, after):
            self._work.check()
            after = records[-1].sequence
            # A search of the text spares parsing most of them.
            for record in (r for r in records if all(link in r.body for link in links)):
                body = json.loads(record.body)
                if (
                    all(link in body["links"] for link in links)
                    and wanted.event in ("", body["event"])
                    and wanted.tool in ("", body.get("tool"))
                    and since <= datetime.fromisoformat(body["time"]).timestamp() < until
                ):
                    yield record, body
