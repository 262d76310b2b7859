"""The indexes behind `tokens.tree` and `security.query` find what a scan does, and read less."""

import json
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from oxios_server.cluster.postgres import schema
from oxios_server.cluster.postgres.store import PostgresStore
from oxios_server.core.store import Link, chain, log_index, migrations
from oxios_server.core.store.log_index import BLOCK, Wanted
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.domains.audit.index import AuditIndex

PARENTS = {"a": "", "b": "a", "c": "b", "d": "a", "x": "", "y": "x"}
CAVEATS = {"a": {"workspace": "/a"}, "b": {"label": "bee", "workspace": "b"}}
ABOUT = {300: {"host": "api.example.com", "port": 443}, 700: {"request": {"path": "src/f"}}}


def lineage(id):
    return [*lineage(PARENTS[id]), id] if id else []


def body(id, event, tool, seconds, **facts):
    time = datetime.fromtimestamp(seconds, UTC).isoformat()
    return json.dumps({"links": lineage(id), "event": event, "tool": tool, "time": time, **facts})


def matches(wanted, record):
    found = json.loads(record.body)
    return (
        set(wanted.links) <= set(found["links"])
        and wanted.event in ("", found["event"])
        and wanted.tool in ("", found["tool"])
        and wanted.since <= datetime.fromisoformat(found["time"]).timestamp() < wanted.until
    )


def read(store, wanted, after=0):
    records = []
    while page := store.search(wanted, after):
        records += page
        after = page[-1].sequence
    return records


def test_a_search_passes_over_no_wanted_record(store):
    chance, seconds = random.Random(0), 10_000
    for number in range(12 * BLOCK):
        # Now and then the clock is set back.
        seconds += -400 if number % 300 == 299 else 1
        id, event = chance.choices("xyabcd", (200, 9, 1, 1, 1, 1))[0], chance.choice("cccccr")
        record = body(id, event, chance.choices("pq", (99, 1))[0], seconds)
        store.admit([Link(id, "", "{}", {})], record, counted=False)
        if number == 5 * BLOCK:
            store.trim(store.records(BLOCK + 9, 1)[0], body("x", "trim", "", seconds))
    everything = store.records(0, 10_000)
    for _ in range(60):
        wanted = Wanted(
            tuple(chance.sample(sorted(PARENTS), chance.choice((0, 1, 1, 2)))),
            chance.choice(["", "", "c", "r"]),
            chance.choice(["", "", "p", "q"]),
            chance.choice([0, chance.randrange(9800, 10_400)]),
            chance.choice([float("inf"), chance.randrange(9800, 10_400)]),
        )
        after = chance.choice([0, chance.randrange(12 * BLOCK)])
        expected = [each for each in everything if each.sequence > after and matches(wanted, each)]
        assert [each for each in read(store, wanted, after) if matches(wanted, each)] == expected


@pytest.fixture(params=["sqlite", "postgres"])
def upgraded(request, tmp_path, monkeypatch):
    """A store with a tree and a long log, which were written in the format before the indexes."""
    records = [chain.START]
    for number in range(30 * BLOCK):
        id, event = ("c", "refusal") if number in (700, 1500) else ("x", "call")
        text = body(id, event, "p", 10_000 + number, **ABOUT.get(number, {}))
        records.append(chain.following(records[-1], text))

    def fill(db):
        query = "INSERT INTO links (id, parent, restriction, first_seen) VALUES (?, ?, ?, 0)"
        db.executemany(query, [(*at, json.dumps(CAVEATS.get(at[0], {}))) for at in PARENTS.items()])
        rows = [(each.sequence, each.body, each.hash) for each in records[1:]]
        db.executemany("INSERT INTO audit VALUES (?, ?, ?)", rows)

    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "state.db")) as db, db:
            migrations.migrate(db, migrations.MIGRATIONS[:3])
            fill(db)
        store = SqliteStore(tmp_path / "state.db")
    else:
        connect = request.getfixturevalue("connect")
        with monkeypatch.context() as earlier:
            earlier.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
            schema.migrate(session := connect().session())
        with session.writing(schema.STORE_LOCK) as db:
            fill(db)
        schema.migrate(session)
        store = PostgresStore(connect())
    with closing(store):
        yield store


def test_an_upgraded_store_counts_usage_from_then_on_and_can_renew(upgraded):
    upgraded.append(body("b", "call", "exec.run", 20_000))
    totals = upgraded.usage(["a", "x"], [1000])
    assert [totals.before[id, 1000]["calls"] for id in "ax"] == [1, 0]
    assert totals.since == pytest.approx(datetime.now(UTC).timestamp(), abs=600)
    for until in (9.5, 7):
        upgraded.renew("b", until, "{}")
    assert upgraded.renewals(["a", "b"]) == {"b": 9.5}


def test_what_was_stored_before_the_indexes_is_in_them(upgraded):
    upgraded.remember([Link("e", "c", "{}", {})])
    below = {id: "".join(each.id for each in upgraded.subtree(id, 0, 9)) for id in "abcdx"}
    assert below == {"a": "abcde", "b": "bce", "c": "ce", "d": "d", "x": "xy"}
    assert [each.id for each in upgraded.subtree("a", upgraded.lineage("b")[-1].position, 2)] == [
        *"cd"
    ]
    for wanted, count in (
        (Wanted(("a",)), 2),
        (Wanted(("a", "c"), "refusal", "p"), 2),
        (Wanted(event="refusal"), 2),
        (Wanted(("x",), "refusal"), 0),
        (Wanted(since=10_900, until=10_905), 5),
    ):
        records = read(upgraded, wanted)
        assert sum(matches(wanted, each) for each in records) == count
        assert len(records) <= 3 * BLOCK


def test_old_records_are_indexed_by_subject_and_the_index_can_be_checked(upgraded):
    index = AuditIndex(upgraded, SimpleNamespace(check=lambda: None))
    for subject, numbers in (
        ("label:bee", [700, 1500]),
        ("workspace:/a", [700, 1500]),
        ("path:/a/b/src", [700]),
        ("host:*.example.com ", [300]),
    ):
        records = read(upgraded, Wanted(subjects=((subject, "label:nobody"),)))
        blocks = {each.sequence // BLOCK for each in records}
        assert blocks == {30, *(number // BLOCK for number in numbers)}
    assert index.problem(30 * BLOCK) == ""
    query = "DELETE FROM audit_terms WHERE term = ?", [log_index._term("host:api.example.com 443")]
    upgraded.on_index(lambda db: db.execute(*query), write=True)
    assert index.problem(30 * BLOCK) == "the index is wrong from record 256"


def test_an_index_from_before_subjects_is_made_anew(upgraded):
    read(upgraded, Wanted(event="refusal"))
    assert upgraded.on_index(log_index.end) == 30
    script = [schema._SUBJECTS] if upgraded.distant else migrations.MIGRATIONS[5]
    upgraded.on_index(lambda db: [*map(db.execute, script)], write=True)
    assert upgraded.on_index(log_index.end) == 0
    assert len(read(upgraded, Wanted(subjects=(("label:bee",),)))) == 2 * BLOCK + 1
