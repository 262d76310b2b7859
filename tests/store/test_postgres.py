"""What only a store across a network has to cope with."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import oxios
from harness import eventually
from nodes.rig import Relay
from oxios_policies.grant import Grant
from oxios_server.cluster.postgres import schema
from oxios_server.cluster.postgres.connections import Server
from oxios_server.cluster.postgres.store import PostgresStore
from oxios_server.core import account
from oxios_server.core.caller import Caller
from oxios_server.core.store import Exhausted, Link


@pytest.fixture
def store(connect):
    schema.migrate(connect().session())
    return PostgresStore(connect())


def test_nodes_that_start_together_migrate_once(connect):
    sessions = [connect().session() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(schema.migrate, sessions))
    assert sessions[0].ask("SELECT number FROM version") == [(len(schema.MIGRATIONS),)]
    assert len(sessions[0].ask("SELECT id FROM deployment")) == 1


def test_an_older_schema_is_migrated_whole_or_not_at_all(connect, store, monkeypatch):
    known, session = list(schema.MIGRATIONS), connect().session()
    store.revoke("link", "{}")
    monkeypatch.setattr(schema, "MIGRATIONS", [*known, "DELETE FROM revocations", "nonsense"])
    with pytest.raises(oxios.Unavailable):
        schema.migrate(session)
    monkeypatch.setattr(schema, "MIGRATIONS", [*known, "CREATE TABLE later ()"])
    schema.migrate(session)
    assert store.revoked_among(["link"]) == {"link"}
    monkeypatch.setattr(schema, "MIGRATIONS", known)
    with pytest.raises(oxios.Unavailable, match="upgrade oxios"):
        schema.migrate(session)


def test_a_connection_that_was_closed_while_idle_fails_no_call(postgres, url, store):
    store.append("one")
    postgres.hang_up(url)
    store.append("two")
    assert len(store.records(0, 9)) == 2


def test_a_writer_that_goes_silent_gives_up_and_holds_nobody_back(postgres, url, store):
    with (
        Relay(postgres) as relay,
        closing(Server(lambda: {"conninfo": relay.url(url)}, 1)) as server,
    ):
        session = server.session()
        with pytest.raises(oxios.Unavailable), session.writing(schema.STORE_LOCK):
            session.execute("INSERT INTO revocations VALUES ('half', 0)")
            session._patience = 0.1
            relay.open.clear()
        assert session.overdue
        store.revoke("whole", "{}")
    assert store.revoked_among(["half", "whole"]) == {"whole"}


def test_a_slot_that_could_not_be_freed_is_freed_later(connect, store):
    server, held = connect(), [Link("a", "", "", {"concurrent_runs": 1})]
    away = PostgresStore(server)
    away.take_slot(held, "first", "kernel")
    server.suspend()
    away.free_slot("first")
    with pytest.raises(Exhausted):
        store.take_slot(held, "second", "kernel")
    server.resume()
    away.catch_up()
    store.take_slot(held, "second", "kernel")


def test_work_runs_on_credit_only_so_long_and_pays_for_it(connect, store, monkeypatch):
    held = (Link("a", "", "", {"cpu_seconds": 10}),)
    lease = account.Account(store, None, Caller(held, Grant()), "").lease("cpu_seconds", 1)
    with connect().session().writing(schema.STORE_LOCK):
        assert lease.covers(2) and lease.covers(3)
        monkeypatch.setattr(account, "_ON_CREDIT_SECONDS", 0)
        with pytest.raises(oxios.Unavailable, match="budget"):
            lease.covers(4)
    monkeypatch.undo()
    lease.settle(4)
    assert store.budgets(held)[0].spent == 4
    eventually(lambda: not lease.covers(11))
