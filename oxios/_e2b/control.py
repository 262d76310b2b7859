"""The calls that take an API key: sandboxes, snapshots and templates."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from oxios._client import AsyncKernel
from oxios._e2b import http, interpreter, lifecycle, limits, records
from oxios._e2b.failures import Failure, failure_of, unsupported
from oxios._e2b.http import Body, Json
from oxios._e2b.options import Creation, Seconds
from oxios._e2b.records import Found
from oxios._e2b.sessions import Sessions

# The SDKs choose their calls by this.
_ENVD_VERSION = "0.6.4"
_DEFAULT_LIMITS = {"memory_bytes": 4 << 30, "scratch_bytes": 2 << 30}


@dataclass(frozen=True)
class Call:
    key: AsyncKernel
    request: Request
    sessions: Sessions

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    async def found(self) -> Found:
        return await records.find(self.key, self.id)


class _Timeout(Body):
    timeout: int = Field(ge=0, le=limits.LONGEST_TIMEOUT)


class _Connection(Body):
    timeout: Seconds = None
    # Here and below: only files are ever kept.
    memory: bool | None = None
    auto_pause: bool | None = None
    memory_mb: Any = Field(None, alias="memoryMB")
    cpu_count: Any = None


class _Pause(Body):
    memory: bool | None = None
    require_healthy_guest: bool | None = None


class _Snapshot(Body):
    name: str | None = Field(None, pattern=r"^[\w.:/-]{0,128}$")
    memory: bool | None = None


class _Fork(Body):
    timeout: Seconds = None
    count: int = Field(1, ge=1, le=limits.FORKS)


def _described(call: Call, found: Found) -> Json:
    options, held = found.record.options, {**_DEFAULT_LIMITS, **call.key.token._held.limits}
    return {
        "sandboxID": found.id,
        "templateID": options.template,
        "alias": options.template,
        "clientID": "oxios",
        "envdVersion": _ENVD_VERSION,
        # Or an SDK would make its URLs for ports under E2B's own domain.
        "domain": call.request.headers["host"].replace("127.0.0.1", "localhost"),
        "state": "running" if found.running else "paused",
        "startedAt": http.moment(found.record.started),
        "endAt": http.moment(found.ends),
        "metadata": options.metadata or {},
        "cpuCount": os.cpu_count() or 1,
        "memoryMB": options.memory_mb or int(held["memory_bytes"]) >> 20,
        "diskSizeMB": int(held["scratch_bytes"]) >> 20,
        "allowInternetAccess": options.internet,
        "lifecycle": {
            "onTimeout": "pause" if options.auto_pause else "kill",
            "autoResume": found.resumes_itself,
        },
        "pausedRetentionSeconds": None,
        "expiresAt": None,
        **(
            {"network": options.network.model_dump(by_alias=True, exclude_none=True)}
            if options.network
            else {}
        ),
    }


async def _opened(call: Call, found: Found, *, warm: bool = True) -> Json:
    session = call.sessions.open(call.key, found)
    if warm:
        await interpreter.warm(session)
    tokens = {"envdAccessToken": session.access_token, "trafficAccessToken": session.traffic_token}
    return _described(call, found) | tokens


def _page(call: Call, rows: list[tuple[str, Json]], *, newest_first: bool) -> Response:
    """Each row comes with its place, so that a change between pages skips none."""
    query = call.request.query_params
    size = min(http.number(query.get("limit"), "limit") or limits.PAGE, limits.PAGE)
    rows.sort(key=lambda row: row[0], reverse=newest_first)
    if after := query.get("nextToken"):
        rows = [row for row in rows if (row[0] < after if newest_first else row[0] > after)]
    more = {"x-next-token": rows[size - 1][0]} if len(rows) > size else {}
    return http.reply([row for _, row in rows[:size]], headers=more)


async def create(call: Call) -> Response:
    asked = await http.parsed(call.request, Creation)
    once = call.request.headers.get("idempotency-key", "")
    if len(once) > 255:
        raise Failure(400, "an idempotency key can have at most 255 characters")
    found = await lifecycle.create(call.key, asked.options(), asked.timeout, once)
    return http.reply(await _opened(call, found), 201)


async def list_(call: Call) -> Response:
    query, first_version = call.request.query_params, call.request.url.path == "/sandboxes"
    states = ",".join(query.getlist("state")) or ("running" if first_version else "running,paused")
    if not {*states.split(",")} <= {"running", "paused"}:
        raise Failure(400, "a state is running or paused")
    wanted = {(unquote(k), unquote(v)) for k, v in parse_qsl(query.get("metadata", ""), True)}
    try:
        after = datetime.fromisoformat(query.get("startedAfter", "1970-01-01T00:00Z")).timestamp()
    except ValueError:
        raise Failure(400, "startedAfter is not a time") from None
    paused = await records.paused(call.key) if "paused" in states else {}
    rows = []
    for found in (paused | await records.running(call.key)).values():
        row, started = _described(call, found), found.record.started
        fits = row["state"] in states and wanted <= row["metadata"].items() and started >= after
        if fits and query.get("template") in (None, row["templateID"]):
            rows.append((f"{started:019.6f}-{found.id}", row))
    if first_version:
        return http.reply([row for _, row in rows])
    return _page(call, rows, newest_first=query.get("order") != "asc")


async def describe(call: Call) -> Response:
    found = await call.found()
    if not found.running:
        return http.reply(_described(call, found))
    return http.reply(await _opened(call, found, warm=False))


async def kill(call: Call) -> Response:
    await lifecycle.kill(call.key, await call.found())
    call.sessions.forget(call.id)
    return Response(status_code=204)


async def set_timeout(call: Call) -> Response:
    seconds = (await http.parsed(call.request, _Timeout)).timeout
    async with lifecycle.lock(call.key, call.id):
        found = await lifecycle.set_timeout(call.key, await call.found(), seconds)
    call.sessions.open(call.key, found)
    return Response(status_code=204)


async def connect(call: Call) -> Response:
    asked = await http.parsed(call.request, _Connection)
    if asked.memory_mb or asked.cpu_count or asked.auto_pause:
        raise unsupported("changing a sandbox as it resumes", "start one from a snapshot of it")
    found = await lifecycle.connect(call.key, call.id, asked.timeout)
    return http.reply(await _opened(call, found), 201 if "resume" in call.request.url.path else 200)


async def pause(call: Call) -> Response:
    await http.parsed(call.request, _Pause)
    call.sessions.update(await lifecycle.pause(call.key, call.id))
    return Response(status_code=204)


async def fork(call: Call) -> Response:
    asked = await http.parsed(call.request, _Fork)

    async def outcome(made: Found | Exception) -> Json:
        if isinstance(made, Found):
            return {"sandbox": await _opened(call, made)}
        failure = failure_of(made)
        return {"error": {"code": failure.status, "message": failure.message}}

    made = await lifecycle.fork(call.key, await call.found(), asked.timeout, asked.count)
    return http.reply([await outcome(each) for each in made], 201)


def _snapshot(id: str, name: str) -> Json:
    return {"snapshotID": id, "names": [name] if name else []}


async def snapshot(call: Call) -> Response:
    asked = await http.parsed(call.request, _Snapshot)
    name = (asked.name or "").removesuffix(":default")
    if name.startswith("snapshot-") and len(name) == len("snapshot-") + 32:
        raise Failure(400, "a snapshot's name cannot look like an id")
    id = await lifecycle.snapshot(call.key, await call.found(), name)
    return http.reply(_snapshot(id, name), 201)


async def list_snapshots(call: Call) -> Response:
    query = call.request.query_params
    name = query.get("name", "").removesuffix(":default")
    found = records.named(call.key, name) if name else records.saved(call.key)
    rows = [
        (f"{info.created.ToMilliseconds():015}-{info.id}", _snapshot(info.id, note.name))
        for note, info in await found
        if query.get("sandboxID") in (None, note.sandbox)
    ]
    return _page(call, rows, newest_first=True)


async def delete_snapshot(call: Call) -> Response:
    if not (found := await records.named(call.key, call.id)):
        raise Failure(404, f"this key has no snapshot {call.id[:128]!r}")
    for _, info in found:
        await call.key.snapshots.delete(id=info.id)
    return Response(status_code=204)


Handler = Callable[[Call], Awaitable[Response]]
ROUTES: dict[str, Handler] = {
    "POST /sandboxes": create,
    "POST /v2/sandboxes": create,
    "GET /sandboxes": list_,
    "GET /v2/sandboxes": list_,
    "GET /sandboxes/{id}": describe,
    "DELETE /sandboxes/{id}": kill,
    "POST /sandboxes/{id}/timeout": set_timeout,
    "POST /sandboxes/{id}/connect": connect,
    "POST /v2/sandboxes/{id}/connect": connect,
    "POST /sandboxes/{id}/resume": connect,
    "POST /sandboxes/{id}/pause": pause,
    "POST /sandboxes/{id}/fork": fork,
    "POST /sandboxes/{id}/snapshots": snapshot,
    "GET /snapshots": list_snapshots,
    "DELETE /templates/{id:path}": delete_snapshot,
}
# By a part of the path: what it is, and what to do instead.
UNSUPPORTED = {
    "metrics": ("a sandbox's metrics", "oxios usage shows what a key has used"),
    "logs": ("E2B's logs", "oxios audit shows what a key has done"),
    "network": ("changing a sandbox's network", "start one from a snapshot of it"),
    "paused-retention": ("a retention time", "give the key a --ttl"),
    "templates": ("building or managing templates", "use oxios image import, or a snapshot"),
    "volumes": ("E2B's volumes", "start from a snapshot"),
    "secrets": ("E2B's secrets", "give the key a --secret"),
}
