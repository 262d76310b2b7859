"""Several kernels on one home, and kernels that die."""

import signal
import sqlite3
import time
from contextlib import closing

import oxios
from harness import Server, Sleeper, eventually
from oxios.agent import inline_model, scripted, tool_call
from oxios.v1 import agent_pb2, cron_pb2, security_pb2


def sql(home, statement, *values):
    with closing(sqlite3.connect(home / "state.db", 10)) as db, db:
        return db.execute(statement, values).fetchall()


def test_jobs_fire_once_among_serving_kernels_and_never_in_an_embedded_one(home, workspace):
    with oxios.local("supervisor", home=home, workspace=workspace) as boss:
        job = boss.cron.add(expression="* * * * * *", argv=["true"]).job
        time.sleep(1.2)
        assert not boss.cron.history(id=job.id).firings
        with Server(home), Server(home, address=f"unix:{home}/second.sock"):
            start = time.time()

            def due():
                firings = boss.cron.history(id=job.id, page_size=100).firings
                return [f.due_at.seconds for f in firings if f.due_at.seconds > start]

            eventually(lambda: len(set(due())) >= 2)
            boss.tokens.revoke(id=job.link)
            assert len(times := due()) == len(set(times))
            # They sleep with no jobs, so this one fires only if they are told of it.
            time.sleep(1.1)
            job = boss.cron.add(expression="* * * * * *", argv=["true"]).job
            eventually(due)


def test_what_is_stored_outlives_a_kernel_that_dies_and_what_ran_shows_as_ended(
    home, workspace, ask
):
    sleeper, idle = Sleeper(), scripted(tool_call("a2a_receive", wait_seconds=600))
    with Server(home) as first:
        boss = first.mint("supervisor", workspace=workspace, models="inline/bot")
        boss.a2a.send(to=boss.token.id, text="kept")
        jobs = [
            boss.cron.add(expression="0 0 1 1 *", argv=argv, catch_up=late).job
            for argv, late in ((sleeper.argv, False), (["true"], True), (["true"], True))
        ]
        boss.cron.trigger(id=jobs[0].id)
        request, _ = ask(boss, owner=first.owner, net=["a.test"])
        with inline_model(boss, "inline/bot", idle):
            agent = boss.agent.spawn(goal="g", name="a", skills=["x"], policy="operator").agent
            eventually(sleeper.count)
            first.stop(signal.SIGKILL)

    stored = b"".join(path.read_bytes() for path in home.glob("state.db*"))
    signature = boss.token._macaroon.signature
    assert boss.token.id.encode() in stored
    assert not any(s in stored for s in (b"oxios_cap_", signature, signature.hex().encode()))
    # As if it had been down for a day, and someone had taken the last job's own link off its deed.
    sql(home, "UPDATE ledger SET rank = ? WHERE kind = 'job'", time.time() - 86_400)
    sql(home, "UPDATE ledger SET deed = json_remove(deed, '$.caveats[1]') WHERE id = ?", jobs[2].id)
    sql(home, "UPDATE audit SET body = body || ' ' WHERE sequence = 2")

    with Server(home) as second:
        boss = second.owner.with_token(boss.token)

        def states():
            found = (boss.cron.history(id=job.id).firings for job in jobs)
            return [[cron_pb2.FiringState.Name(f.state)[13:] for f in each] for each in found]

        eventually(lambda: states() == [["MISSED", "STOPPED"], ["SUCCEEDED"], ["REFUSED"]])
        assert not boss.a2a.query().cards
        agent = boss.agent.get(id=agent.id).agent
        assert (agent.state, agent.stop) == (agent_pb2.AGENT_STATE_INTERRUPTED, "kernel_died")
        asked = boss.security.get(id=request).approval
        assert asked.state == security_pb2.APPROVAL_STATE_UNANSWERED
        assert boss.a2a.receive().messages[0].text == "kept"
        assert "record 2" in boss.security.verify().problem
        assert not any(job.ended for job in boss.cron.list().jobs)
        owner = boss.with_token(second.owner.tokens.rotate(grace_seconds=0).token)
        assert [job.ended for job in owner.cron.list().jobs] == [True] * 3


def test_one_kernel_answers_and_kills_what_waits_in_another(server, workspace, ask, bot):
    terms = {"home": server.home, "workspace": workspace, "models": ["inline/*"]}
    with oxios.local("supervisor", **terms) as boss:
        id, answer = ask(boss, net=["a.test"])
        server.owner.security.approve(id=id)
        assert boss.with_alias(answer.result().alias).tokens.inspect().grant.net.names == ["a.test"]
        model = bot(boss, *[tool_call("a2a_receive", wait_seconds=600)] * 2)
        killed, left = (
            boss.agent.spawn(goal="g", model=model, policy="operator").agent for _ in range(2)
        )
        assert server.owner.agent.kill(id=killed.id).agent.state == agent_pb2.AGENT_STATE_STOPPED
        eventually(lambda: boss.agent.get(id=left.id).agent.tool_calls)
    assert server.owner.agent.get(id=left.id).agent.stop == "kernel_stopped"
