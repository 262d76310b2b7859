"""What is kept of a call: its failure in the audit log, a line in the log, metrics and a trace."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from oxios.errors import InvalidToken, OxiosError
from oxios_server.core import log
from oxios_server.core.account import record_body
from oxios_server.core.caller import Caller
from oxios_server.core.gate.rate_limit import RateLimit
from oxios_server.core.store import Store
from oxios_server.core.work import Work


@dataclass(frozen=True)
class Ending:
    """What watchers are told: ids and fixed names, never a caller's own text."""

    call: str
    # Empty if the token was not genuine.
    link: str
    # OK, or an error's reason.
    status: str
    seconds: float


class Watch(Protocol):
    """One call, from before it is authenticated."""

    # The call's own place in a trace, or nothing.
    traceparent: str

    def end(self, ending: Ending) -> None: ...


# Takes the tool's name and the caller's traceparent. A gate's first one gives calls their place.
Watcher = Callable[[str, str], Watch]


class Origin(Protocol):
    traceparent: str

    def address(self) -> str: ...


@dataclass
class Record:
    """What is known of a call so far. The gate fills it in, step by step."""

    facts: dict[str, object]
    traceparent: str
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    # They differ under an alias.
    holder: Caller | None = None
    caller: Caller | None = None
    work: Work | None = None
    admitted: bool = False
    status: str = "OK"
    logged: bool = True


class Recorder:
    def __init__(self, store: Store, watchers: Sequence[Watcher]) -> None:
        self._store = store
        self._watchers = watchers
        self._strangers = RateLimit()

    @contextmanager
    def call(self, tool: str, origin: Origin) -> Iterator[Record]:
        started = time.monotonic()
        watches = [watch(tool, origin.traceparent) for watch in self._watchers]
        record = Record({"tool": tool}, watches[0].traceparent if watches else "")
        try:
            yield record
        finally:
            link = record.caller.id if record.caller else ""
            ending = Ending(record.id, link, record.status, time.monotonic() - started)
            for watch in watches:
                watch.end(ending)
            if record.logged and log.hears_info():
                line = partial(_log, tool, ending, origin, record.traceparent)
                record.work.afterwards(line) if record.work and record.status == "OK" else line()

    def failed(self, record: Record, error: OxiosError) -> None:
        record.status = error.reason
        links, facts = record.caller.ids if record.caller else (), record.facts
        if isinstance(error, InvalidToken) and not record.admitted:
            passed_over = self._strangers.allow(links[0] if links else "", time.monotonic())
            if passed_over is None:
                record.logged = False
                return
            facts = {**facts, "unrecorded": passed_over} if passed_over else facts
        facts = {**facts, **record.caller.origin} if record.caller else facts
        event, message = "failure" if record.admitted else "refusal", error.message[:1024]
        body = record_body(event, record.id, links, reason=error.reason, message=message, **facts)
        try:
            self._store.append(body)
        except OxiosError as failure:
            log.error("a refusal could not be audited", call=record.id, cause=failure.message)

    def close(self) -> None:
        for tree, count in self._strangers.unreported().items():
            with suppress(OxiosError):
                links = (tree,) if tree else ()
                self._store.append(record_body("refusal", "", links, unrecorded=count))


def _log(tool: str, ending: Ending, origin: Origin, traceparent: str) -> None:
    more = {"peer": origin.address(), "trace": traceparent and traceparent.split("-")[1]}
    log.info(
        "call",
        call=ending.call,
        tool=tool,
        link=ending.link or None,
        status=ending.status,
        seconds=round(ending.seconds, 4),
        **{name: value for name, value in more.items() if value},
    )
