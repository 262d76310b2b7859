"""Nodes that die, and nodes that lose the database."""

import signal
from contextlib import suppress

import psutil
import pytest

import oxios
from harness import Sleeper, eventually
from nodes.rig import PASSWORD, Postgres, Relay, node, serving, two_nodes
from oxios.v1 import cron_pb2

LEASE = "3s"


def test_a_dead_nodes_slots_and_firings_end_with_its_lease(pair, both, home):
    (here, _), (revoked, _) = both("supervisor", max_concurrent_runs=1), both()
    sleeper = Sleeper()
    job = here.cron.add(expression="0 0 1 1 *", argv=sleeper.argv).job
    with node(home, pair.url, like=pair.a.home, lease=LEASE) as doomed:
        doomed.owner.with_token(here.token).cron.trigger(id=job.id)
        eventually(sleeper.count)
        with pytest.raises(oxios.BudgetExceeded, match="concurrent runs"):
            here.exec.run(argv=["true"])
        doomed.stop(signal.SIGKILL)
    # It returns when the lease is over, so nothing below needs to wait.
    revoked.tokens.revoke(id=revoked.token.id)
    assert not sleeper.count()
    assert here.exec.run(argv=["true"]).exit_code == 0
    assert here.cron.history(id=job.id).firings[0].state == cron_pb2.FIRING_STATE_STOPPED
    assert not here.work.list().silent


def test_a_black_holed_node_ends_its_work_before_a_revocation_returns_and_then_rejoins(
    postgres, pair, both, home, workspace
):
    (here, _), (other, _) = both(), both(max_concurrent_runs=1)
    doomed, innocent = Sleeper(), Sleeper()
    with (
        Relay(postgres) as relay,
        node(home, relay.url(pair.url), like=pair.a.home, lease=LEASE) as far,
    ):
        there, kept = (far.owner.with_token(handle.token) for handle in (here, other))
        staged = [each.exec.run(shell="echo >f", stage=True).stage.id for each in (there, kept)]
        there.processes.start(argv=doomed.argv)
        kept.processes.start(argv=innocent.argv)
        eventually(lambda: doomed.count() and innocent.count())
        assert serving(far)

        relay.open.clear()
        here.tokens.revoke(id=here.token.id)
        assert (doomed.count(), innocent.count(), serving(far)) == (0, 0, False)
        with pytest.raises(oxios.Unavailable, match="database"):
            kept.exec.run(shell="echo >ran")
        assert not (workspace / "ran").exists()

        relay.open.set()
        eventually(lambda: serving(far))
        assert kept.exec.run(argv=["true"]).exit_code == 0
        eventually(lambda: not (home / "stages" / staged[0]).exists())
        assert kept.stages.commit(id=staged[1]).changes == 1
        eventually(lambda: [r for r in far.audit() if r["event"] == "lease_end"])
        assert far.owner.audit.verify().ok
        assert PASSWORD not in far.log.read_text()


def test_limits_hold_while_the_database_stalls(postgres, pair, both, home):
    """The lease is long, and a statement hangs for longer than this test waits."""
    (plain, _), (metered, _) = both(), both(max_cpu=3600)
    timed, expiring, spinning, lasting = (Sleeper() for _ in range(4))
    with (
        Relay(postgres) as relay,
        node(home, relay.url(pair.url), like=pair.a.home, lease="300s") as far,
    ):
        plain, metered = (far.owner.with_token(handle.token) for handle in (plain, metered))
        plain.processes.start(argv=lasting.argv)
        for handle, marker in ((plain, timed), (metered, spinning)):
            handle.processes.start(shell=f"{marker.shell} & while :; do :; done")
        eventually(lambda: timed.count() and spinning.count())
        plain.processes.start(argv=timed.argv, timeout_seconds=2)
        plain.narrow(ttl=2).processes.start(argv=expiring.argv)
        relay.open.clear()
        eventually(lambda: timed.count() == 1 and not expiring.count())
        assert lasting.count() == 1
        far.stop(signal.SIGKILL)
    postgres.sql("DELETE FROM nodes WHERE address = %s", far.address, url=pair.url)


def end_own(server, sleeper):
    for process in psutil.Process(server.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline() == sleeper.argv:
                process.kill()


def test_when_the_database_dies_work_ends_after_its_own_nodes_lease(postgres, home, workspace):
    brief, lasting, fired = Sleeper(), Sleeper(), Sleeper()
    with Postgres() as own:
        url = own.database()
        with two_nodes(home, home.parent / "b", url, lease="2s") as (a, b):
            here = a.mint("supervisor", workspace=workspace)
            there = b.owner.with_token(here.token)
            here.processes.start(argv=brief.argv)
            there.processes.start(argv=lasting.argv)
            job = there.cron.add(expression="0 0 1 1 *", argv=fired.argv).job
            there.cron.trigger(id=job.id)
            eventually(lambda: brief.count() and lasting.count() and fired.count())

            own.crash()
            eventually(lambda: not (serving(a) or serving(b) or brief.count()))
            for handle in (here, there):
                with pytest.raises(oxios.Unavailable, match="database"):
                    handle.files.ls(path=".")

            # It ends while its end cannot be written.
            end_own(b, fired)
            eventually(lambda: "could not be recorded" in b.log.read_text())

            own.start()
            eventually(lambda: serving(a) and serving(b))
            assert there.processes.list().processes[0].running
            stopped = cron_pb2.FIRING_STATE_STOPPED
            eventually(lambda: here.cron.history(id=job.id).firings[0].state == stopped)
            there.tokens.revoke(id=there.token.id)
            assert not lasting.count()
            assert b.owner.audit.verify().ok
