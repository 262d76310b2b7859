"""Finds the audit records that a filter asks for, among those that one caller may read."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from oxios._shared.hosts import normal_host, split_host
from oxios.errors import InvalidRequest
from oxios.v1.security_pb2 import AuditFilter
from oxios_policies.patterns import within
from oxios_sandbox.paths import MAX_PATH
from oxios_server.core.caller import Caller
from oxios_server.core.store import Record, Store, subjects
from oxios_server.core.store.log_index import Wanted
from oxios_server.core.work import Work
from oxios_server.domains import checks

Body = dict[str, Any]


@dataclass(frozen=True)
class AuditSearch:
    _store: Store
    _caller: Caller
    _work: Work

    def matching(self, asked: AuditFilter, after: int) -> Iterator[tuple[Record, Body]]:
        """Each record with its parsed body."""
        path, workspace = (self._path(asked, field) for field in ("path", "workspace"))
        wanted, origin = self._wanted(asked, path, workspace), lru_cache(1024)(self._origin)
        while records := self._store.search(wanted, after):
            self._work.check()
            after = records[-1].sequence
            # A search of the text spares parsing most of them.
            for record in (r for r in records if all(link in r.body for link in wanted.links)):
                body = json.loads(record.body)
                if not _is_wanted(body, wanted):
                    continue
                if "labels" not in body:
                    body |= origin(tuple(body["links"]))
                if "under_alias" in body and not self._caller.grant.owner:
                    # They are those of two tokens, and neither may learn the other's.
                    body |= subjects.origin(())
                if _is_about(body, wanted, path, workspace):
                    yield record, body

    def _origin(self, links: tuple[str, ...]) -> Body:
        """For a record from before they had one."""
        known = {link.id: link.restriction for link in self._store.ancestors(links)}
        return subjects.origin(known.get(link, "") for link in links)

    def _wanted(self, asked: AuditFilter, path: str, workspace: str) -> Wanted:
        about: list[tuple[str, ...]] = []
        if asked.label:
            about.append((f"label:{asked.label[:256]}",))
        if workspace:
            about.append((f"workspace:{subjects.folders(workspace)[-1]}",))
        if path:
            # What was left out above it may have been about it.
            above = subjects.folders(path)
            about.append((f"path:{above[-1]}", *(f"left_out:{each}" for each in above[:-1])))
        if asked.host:
            with checks.invalid("host"):
                host, port = split_host(normal_host(asked.host[:1024]))
            if host == "*":
                raise InvalidRequest("host: give a name, or a wildcard such as *.example.com")
            about.append((f"host:{host.strip('[]')} {port}",))
        own = "" if self._caller.grant.owner else self._caller.id
        since = asked.since.ToNanoseconds() / 1e9
        until = asked.until.ToNanoseconds() / 1e9 if asked.HasField("until") else float("inf")
        links = tuple(link for link in (own, asked.link) if link)
        return Wanted(links, asked.event, asked.tool, since, until, tuple(about))

    def _path(self, asked: AuditFilter, field: str) -> str:
        if not (path := getattr(asked, field)):
            return ""
        if len(path) > MAX_PATH:
            raise InvalidRequest(f"{field} cannot be longer than {MAX_PATH} characters")
        if not (path := posixpath.join(self._caller.grant.workspace, path)).startswith("/"):
            raise InvalidRequest(f"{field} {path!r} is relative, and there is no workspace")
        return posixpath.normpath("/" + path.lstrip("/"))


def _is_wanted(body: Body, wanted: Wanted) -> bool:
    return (
        all(link in body["links"] for link in wanted.links)
        and wanted.event in ("", body["event"])
        and wanted.tool in ("", body.get("tool"))
        and wanted.since <= datetime.fromisoformat(body["time"]).timestamp() < wanted.until
    )


def _is_about(body: Body, wanted: Wanted, path: str, workspace: str) -> bool:
    if not wanted.subjects:
        return True
    if any(map(subjects.of(body).isdisjoint, wanted.subjects)):
        return False
    # Subjects say nothing of what is very deep.
    return within(body["workspace"] or "/", workspace or "/") and (
        not path
        or any(within(each, path) for each in subjects.paths(body))
        or any(path.startswith(each["folder"]) for each in body.get("left_out", ()))
    )
