"""The totals agree with the log, whatever order its times come in."""

import json
import random
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import oxios
from oxios.v1.budget_pb2 import GetUsageRequest
from oxios_server.core.caller import Caller
from oxios_server.core.store import Link
from oxios_server.domains.tokens.usage import Usage

TOP, LEFT, RIGHT = (letter * 32 for letter in "abc")
LINKS = {id: Link(id, "" if id == TOP else TOP, "{}", {}) for id in (TOP, LEFT, RIGHT)}


def fill(stores, count, seconds):
    """Two kernels write, with clocks that are up to two minutes apart."""
    chance, written = random.Random(1), []
    for n in range(count):
        at, id = 6000 + n * seconds + chance.randrange(120), chance.choice([LEFT, RIGHT])
        body = {"time": datetime.fromtimestamp(at, UTC).isoformat(), "links": [TOP, id]}
        if n % 2:
            written.append((at, id, {"sent_bytes": n << 30}))
            chance.choice(stores).append(
                json.dumps({**body, "event": "exit", "used": written[-1][2]})
            )
        else:
            written.append((at, id, {"calls": 1}))
            record = json.dumps({**body, "event": "call", "tool": "exec.run"})
            chance.choice(stores).admit([LINKS[TOP], LINKS[id]], record, counted=True)
    return written


def reported(store, since, until):
    usage = Usage(store, SimpleNamespace(report=lambda reader: None), Caller.stand_in([TOP]))
    edges = {"since": {"seconds": since}, "until": {"seconds": until}}
    reply = usage.report(GetUsageRequest(by_child=True, **edges))
    return {
        each.id: Counter({field.name: value for field, value in each.total.ListFields()})
        for each in (reply, *reply.children)
    }


def summed(written, since, until):
    totals = {id: Counter() for id in LINKS}
    for at, id, used in written:
        for each in (TOP, id) if since <= at < until else ():
            totals[each].update(used)
    return totals


def test_any_range_agrees_with_the_log_and_whole_minutes_outlast_it(stores):
    store, written = stores[0], fill(stores, 300, 2)
    store.append("not JSON")
    edges = [0, 6060, 6061, 6119, 6300, 6433, 9000]
    for since, until in ((a, b) for a in edges for b in edges if a <= b):
        assert reported(store, since, until) == summed(written, since, until)
    assert store.trim(store.records(100, 1)[0], "{}")
    for since, until in ((0, 9000), (6060, 6300), (6120, 6433)):
        assert reported(stores[1], since, until) == summed(written, since, until)
    with pytest.raises(oxios.NotFound, match="archived"):
        reported(store, 6061, 9000)


def test_what_is_archived_before_anyone_asks_is_counted(store):
    written = fill([store], 20, 1)
    assert store.trim(store.records(19, 1)[0], "{}")
    assert reported(store, 0, 9000) == summed(written, 0, 9000)


def test_a_range_reads_only_the_records_near_its_edges(store, monkeypatch):
    fill([store], 1280, 10)
    read, records = [], store.records
    monkeypatch.setattr(store, "records", lambda *page: read.append(page) or records(*page))
    reported(store, 6600, 18_000)
    assert not read
    reported(store, 6630, 12_030)
    assert 0 < len(read) <= 8
