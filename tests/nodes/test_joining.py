"""Who may join a database, and what a home brings with it."""

import json
import shutil
import threading
from contextlib import contextmanager

import pytest

import oxios
from harness import Server, Sleeper, cli, eventually
from nodes.rig import PASSWORD, configure, two_nodes
from oxios_server import config
from oxios_server.cluster.node import Cluster
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys
from oxios_server.state import open_state


@pytest.fixture(autouse=True)
def quick_renewals(monkeypatch):
    monkeypatch.setattr("oxios_server.cluster.lease._BEAT_SECONDS", 0.05)


@contextmanager
def joined(path, **options):
    """What every kernel does first."""
    home = Home(str(path))
    keys = Keys(home)
    database = config.load(home).database
    with open_state(home, keys, sync=False, database=database, **options) as state:
        yield state


def refused(path, kind, match):
    with pytest.raises(kind, match=match) as failed, joined(path):
        pass
    return str(failed.value)


def test_a_node_with_another_root_key_is_refused_until_it_has_the_right_one(pair, home):
    refused(configure(home, pair.url), oxios.Conflict, r"root key.*copy keys\.json")
    ring = json.loads((pair.a.home / "keys.json").read_text())
    ring["keys"][ring["current"]] = "00" * 32
    (home / "keys.json").write_text(json.dumps(ring))
    refused(home, oxios.Conflict, "root key")
    shutil.copy(pair.a.home / "keys.json", home)
    with joined(home):
        own = pair.b.owner.with_token(Keys(Home(str(home))).owner())
        assert own.tokens.inspect().grant.origin.owner


def test_a_home_that_has_joined_uses_no_other_store(postgres, pair, home):
    with joined(configure(home, pair.url, like=pair.a.home)):
        pass
    refused(configure(home, postgres.database()), oxios.Conflict, "not the database")
    (home / "config.toml").unlink()
    refused(home, oxios.Unavailable, "OXIOS_CONFIG")
    assert not (home / "state.db").exists()
    with joined(configure(home, pair.url)):
        pass


def test_a_node_stops_while_its_database_is_another_or_a_newer_one(postgres, home):
    url, health = postgres.database(), []
    with joined(configure(home, url), on_health=health.append) as state:
        for change, undo in (
            ("deployment SET id = reverse(id)", "deployment SET id = reverse(id)"),
            ("version SET number = number + 1", "version SET number = number - 1"),
        ):
            health.clear()
            postgres.sql(f"UPDATE {change}", url=url)
            eventually(lambda: health == [False])
            with pytest.raises(oxios.Unavailable):
                state.store.append("{}")
            postgres.sql(f"UPDATE {undo}", url=url)
            eventually(lambda: health == [False, True])
            state.store.append("{}")


def test_a_database_from_before_a_rotation_does_not_bring_the_old_key_back(postgres, home):
    url = postgres.database()
    with joined(configure(home, url)):
        stale = configure(home.parent / "stale", url, like=home)
    # The database does not hear of it, as if it had been restored since.
    keys = Keys(Home(str(home)))
    keys.rotate(keys.ring.current, 0)
    with joined(stale):
        refused(home, oxios.Conflict, "root key")
    with joined(home):
        refused(stale, oxios.Conflict, "root key")


def test_nor_does_one_that_is_restored_under_a_running_node(postgres, home):
    url, health = postgres.database(), []
    with joined(configure(home, url), on_health=health.append):
        stale = configure(home.parent / "stale", url, like=home)
        with joined(stale):
            pass
        # As a restore leaves it: with no word of the rotation, and no lease.
        keys = Keys(Home(str(home)))
        key = keys.rotate(keys.ring.current, 0)
        postgres.sql("DELETE FROM nodes", url=url)
        eventually(lambda: health == [False, True])
        refused(stale, oxios.Conflict, "root key")
        assert postgres.sql("SELECT key FROM root_keys", url=url) == [(key,)]


def test_a_rotation_just_before_a_node_has_its_lease_reaches_it(postgres, home, monkeypatch):
    url, first, real = postgres.database(), home.parent / "first", Cluster._check
    with joined(configure(first, url)) as state:
        keys, rotated = state.registry._keys, []

        def check(cluster, db):
            if cluster is not state.peers and threading.current_thread().name == "oxios-lease":
                return  # So that no later renewal hides what the node started with.
            real(cluster, db)
            if cluster is not state.peers and not rotated:
                rotated.append(keys.rotate(keys.ring.current, 0))
                state.peers.stop_revoked()

        monkeypatch.setattr(Cluster, "_check", check)
        with joined(configure(home, url, like=first)):
            assert [Keys(Home(str(home))).ring.current] == rotated


@pytest.mark.parametrize(
    ("change", "kind", "match"),
    [
        (lambda url: url.replace("canary", "wrong"), oxios.Unavailable, "authentication failed"),
        (lambda url: url + "/absent", oxios.Unavailable, "No such file"),
        (lambda url: url.replace("canary", "ca@nary"), oxios.InvalidRequest, "percent-encode"),
        (lambda url: url.replace("word@", "word/x@"), oxios.InvalidRequest, "percent-encode"),
        (lambda url: url.replace("canary", "%zz"), oxios.InvalidRequest, "percent-encode"),
        (lambda url: url.replace("postgresql", "mysql"), oxios.InvalidRequest, "database.url"),
    ],
)
def test_a_bad_url_names_the_cause_and_never_the_password(pair, home, change, kind, match):
    assert "Pa55" not in refused(configure(home, change(pair.url)), kind, match)
    assert not (home / "state.db").exists()


def test_the_password_and_the_address_can_come_from_outside_the_file(pair, home, monkeypatch):
    configure(home, pair.url, like=pair.a.home)
    url = pair.url.replace(f":{PASSWORD}", "")
    table = f'url = "{url}"\npassword_file = "word"\nadvertise = "${{POD}}:7443"'
    (home / "config.toml").write_text(f"version = 1\n[database]\n{table}\n")
    monkeypatch.delenv("POD", raising=False)
    refused(home, oxios.InvalidRequest, r"database\.advertise.*not set")
    monkeypatch.setenv("POD", "node1.test")
    refused(home, oxios.Unavailable, "password file")
    (home / "word").write_text(f"{PASSWORD}\r\n")
    with joined(home) as state:
        assert state.peers.address == "node1.test:7443"


def test_a_home_brings_its_state_and_a_rotation_reaches_every_node(postgres, home, workspace):
    url, other, late = postgres.database(), home.parent / "other", home.parent / "late"
    with Server(home) as alone:
        boss = alone.mint("supervisor", workspace=workspace, max_calls=50)
        gone = boss.narrow()
        boss.tokens.revoke(token=gone.token)
        boss.memory.write(text="the heron nests by the weir")
        job = boss.cron.add(expression="0 0 1 1 *", argv=["true"]).job
        checkpoint = alone.owner.audit.verify().checkpoint
        refused(configure(home, url), oxios.Conflict, "another kernel")
    configure(late, url, like=home)

    with two_nodes(home, other, url) as (a, b):
        boss, sleeper = b.owner.with_token(boss.token), Sleeper()
        assert boss.tokens.inspect().links[0].spent.calls == 2
        assert boss.budget.usage().total.calls == 2
        with pytest.raises(oxios.TokenRevoked):
            boss.with_token(gone.token).tokens.inspect()
        assert boss.memory.search(query="heron").memories
        assert boss.space.create(name="default/new").space.name
        assert boss.cron.trigger(id=job.id, wait_seconds=60).firing.exit_code == 0
        assert b.owner.audit.verify(checkpoint=checkpoint).ok

        boss.processes.start(argv=sleeper.argv)
        eventually(sleeper.count)
        new = a.owner.tokens.rotate(grace_seconds=0).token
        assert not sleeper.count()
        with pytest.raises(oxios.TokenExpired, match="rotated"):
            boss.tokens.inspect()
        b.owner.with_token(new).tokens.rotate(grace_seconds=60)
        assert a.owner.with_token((other / "owner.token").read_text()).audit.verify().ok

    ring = json.loads((home / "keys.json").read_text())
    first = cli("audit", "verify", home=late)
    assert (first.returncode, first.stderr) == (0, "")
    assert json.loads((late / "keys.json").read_text()) == ring
    stored = repr(postgres.sql("SELECT proof, encode(sealed, 'escape') FROM root_keys", url=url))
    assert not any(secret in stored for secret in ring["keys"].values())
