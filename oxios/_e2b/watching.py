"""Follows a folder's changes, as a stream or for a client that polls."""

from __future__ import annotations

import asyncio
import os
import posixpath
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from oxios._e2b import connect, files, limits
from oxios._e2b.failures import Failure
from oxios._e2b.http import Body, Json
from oxios._e2b.sessions import Actor
from oxios.errors import NotFound


class _Watch(Body):
    path: str = ""
    recursive: bool = False
    include_entry: bool = False
    allow_network_mounts: bool = False


class _Named(Body):
    watcher_id: str = ""


def _too_many() -> Failure:
    return Failure(429, "the folder's changes were not read in time, and some are lost")


async def watch(actor: Actor, asked: _Watch, seconds: float = 0) -> AsyncGenerator[Json]:
    folder = actor.path(asked.path)
    async with actor.kernel.files.watch(
        path=folder, recursive=asked.recursive, sandbox_id=actor.box, user=actor.user
    ) as changes:
        async for change in changes:
            if change.event == "start":
                yield {"start": {}}
                continue
            if change.event == "overflow":
                raise _too_many()
            path, more = posixpath.normpath(posixpath.join(folder, change.name)), {}
            if asked.include_entry and change.event not in ("remove", "rename"):
                with suppress(NotFound):
                    more["entry"] = await files.entry(actor, path)
            kind = f"EVENT_TYPE_{change.event.upper()}"
            yield {"filesystem": {"name": change.name, "type": kind, **more}}


class Watcher:
    def __init__(self, actor: Actor, id: str, changes: AsyncGenerator[Json]) -> None:
        self._events: list[Json] = []
        self._error: Exception | None = None
        self._task = asyncio.create_task(self._collect(changes))
        self._id, self._all = id, actor.session.watchers
        self._timer = self._new_timer()

    def _new_timer(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(limits.UNREAD_WATCHER_SECONDS, self.stop)

    async def _collect(self, changes: AsyncGenerator[Json]) -> None:
        try:
            async with aclosing(changes):
                async for change in changes:
                    if len(self._events) >= limits.UNREAD_EVENTS:
                        raise _too_many()
                    self._events.append(change["filesystem"])
        except Exception as error:
            self._error = error

    def take(self) -> list[Json]:
        self._timer.cancel()
        self._timer = self._new_timer()
        if self._error and not self._events:
            raise self._error
        events, self._events = self._events, []
        return events

    def stop(self) -> None:
        self._timer.cancel()
        self._task.cancel()
        self._all.pop(self._id, None)


async def create(actor: Actor, asked: _Watch) -> Json:
    if len(watchers := actor.session.watchers) >= limits.WATCHERS_PER_SESSION:
        raise Failure(429, f"this sandbox already has {limits.WATCHERS_PER_SESSION} watchers")
    # From its first event on, no change is missed.
    await anext(changes := watch(actor, asked))
    id = os.urandom(8).hex()
    watchers[id] = Watcher(actor, id, changes)
    return {"watcherId": id}


async def _named(actor: Actor, asked: _Named) -> Watcher:
    # Also asks whether the key is still good.
    await actor.session.check_running()
    if watcher := actor.session.watchers.get(asked.watcher_id):
        return watcher
    raise Failure(404, f"watcher {asked.watcher_id[:64]!r} not found")


async def events(actor: Actor, asked: _Named) -> Json:
    watcher = await _named(actor, asked)
    # A client that has just made a change expects to hear of it, and it takes another way here.
    await asyncio.sleep(0.02)
    return {"events": watcher.take()}


async def remove(actor: Actor, asked: _Named) -> Json:
    (await _named(actor, asked)).stop()
    return {}


ROUTES = {
    "POST /filesystem.Filesystem/WatchDir": connect.server_stream(_Watch, watch, {"keepalive": {}}),
    "POST /filesystem.Filesystem/CreateWatcher": connect.unary(_Watch, create),
    "POST /filesystem.Filesystem/GetWatcherEvents": connect.unary(_Named, events),
    "POST /filesystem.Filesystem/RemoveWatcher": connect.unary(_Named, remove),
}
