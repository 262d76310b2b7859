import json

import pytest

import oxios
from harness import Sleeper, eventually
from mocks.web import WebMock
from oxios.agent import tool_call
from oxios.v1 import cron_pb2 as pb

YEARLY = "0 0 1 1 *"


def add(handle, **request):
    return handle.cron.add(**{"expression": YEARLY, **request}).job


def fired(handle, job):
    return handle.cron.trigger(id=job.id, wait_seconds=60).firing


def test_a_job_fires_by_itself_under_its_own_link(boss, server, workspace):
    job = add(boss, expression="* * * * * *", shell="echo out; echo err >&2; touch a; exit 3")

    def finished():
        return [f for f in boss.cron.history(id=job.id).firings if f.HasField("exit_code")]

    firing = eventually(finished)[-1]
    assert (firing.state, firing.exit_code) == (pb.FIRING_STATE_FAILED, 3)
    assert (firing.output, firing.errors, firing.due_at) == ("out\n", "err\n", job.next_at)
    assert (workspace / "a").exists()
    run = next(r for r in server.audit(boss) if r.get("tool") == "exec.run")
    assert run["links"] == [boss.token.id, job.link]


def test_a_job_has_only_the_access_that_it_names(boss, workspace):
    assert fired(boss, add(boss, argv=["touch", "a"], access={"read": ["."]})).exit_code == 1
    assert fired(boss, add(boss, argv=["touch", "b"], access={"write": ["."]})).exit_code == 0
    assert [path.name for path in workspace.iterdir()] == ["b"]


def test_a_job_keeps_to_its_network_rule(mint):
    with WebMock() as mock:
        where = f"127.0.0.1:{mock.port}"
        handle = mint("supervisor", net=[where])
        argv = ["curl", *(mock.url(path=path) for path in ("/b", "/a"))]
        fired(handle, add(handle, argv=argv, access={"net": [f"GET {where}/a"]}))
        assert [seen.path for seen in mock.requests] == ["/a"]


def test_each_firing_is_authorized_anew(boss):
    job = add(boss.narrow(max_calls=2), argv=["true"])
    assert fired(boss, job).state == pb.FIRING_STATE_SUCCEEDED
    refused = fired(boss, job)
    assert (refused.state, "budget" in refused.message) == (pb.FIRING_STATE_REFUSED, True)


def test_firings_never_overlap_and_revoking_stops_the_job_for_good(boss):
    sleeper, holder = Sleeper(), boss.narrow()
    job = add(holder, argv=sleeper.argv)
    holder.cron.trigger(id=job.id)
    eventually(sleeper.count)
    assert fired(holder, job).state == pb.FIRING_STATE_SKIPPED
    assert sleeper.count() == 1
    boss.tokens.revoke(id=holder.token.id)
    assert boss.cron.history(id=job.id).firings[-1].state == pb.FIRING_STATE_STOPPED
    assert sleeper.count() == 0
    assert boss.cron.list().jobs[0].ended
    with pytest.raises(oxios.Conflict, match="has ended"):
        fired(boss, job)


def test_only_those_above_a_job_reach_it_and_removing_stops_it(boss, mint):
    sleeper = Sleeper()
    job = add(boss, argv=sleeper.argv)
    for other in (boss.narrow(), mint("supervisor")):
        assert not other.cron.list().jobs
        for verb in ("trigger", "history", "remove"):
            with pytest.raises(oxios.NotFound):
                getattr(other.cron, verb)(id=job.id)
    boss.cron.trigger(id=job.id)
    eventually(sleeper.count)
    boss.cron.remove(id=job.id)
    assert (sleeper.count(), len(boss.cron.list().jobs)) == (0, 0)


def test_a_job_can_be_an_agent(boss, bot):
    model = bot(boss, tool_call("finish", success=True, summary="tidy"))
    firing = fired(boss, add(boss, agent={"goal": "tidy up", "model": model}))
    assert (firing.state, firing.output) == (pb.FIRING_STATE_SUCCEEDED, "tidy")
    assert boss.agent.get(id=firing.agent).agent.goal == "tidy up"


def test_a_job_that_could_never_run_is_refused_at_once(boss):
    agent = {"goal": "g", "model": "inline/x"}
    no_spawning = boss.narrow(allow=["cron:write", "cron:delegate"])
    for handle, request, error in (
        (boss, {}, oxios.InvalidRequest),
        (boss, {"shell": "true", "agent": agent}, oxios.InvalidRequest),
        (boss, {"agent": {"model": "inline/x"}}, oxios.InvalidRequest),
        (boss, {"shell": "true", "timeout_seconds": -1}, oxios.InvalidRequest),
        (boss, {"shell": f"echo {boss.token.reveal()}"}, oxios.InvalidRequest),
        (boss, {"shell": "true", "access": {"net": ["a.test"]}}, oxios.PermissionDenied),
        (boss, {"shell": "true", "access": {"exec": ["argv"]}}, oxios.PermissionDenied),
        (boss.narrow(exec=["argv"]), {"shell": "true"}, oxios.PermissionDenied),
        (no_spawning, {"agent": agent}, oxios.PermissionDenied),
    ):
        with pytest.raises(error):
            add(handle, **request)
    assert not boss.cron.list().jobs


def test_jobs_are_bounded_and_ended_ones_make_room(boss):
    holder = boss.narrow()
    for _ in range(64):
        add(holder, argv=["true"])
    with pytest.raises(oxios.BudgetExceeded, match="64 jobs"):
        add(boss.narrow(), argv=["true"])
    boss.tokens.revoke(id=holder.token.id)
    add(boss, argv=["true"])


def test_history_keeps_the_latest_firings(boss):
    job = add(boss, argv=Sleeper().argv)
    latest = [boss.cron.trigger(id=job.id).firing.id for _ in range(110)]
    first = boss.cron.history(id=job.id, page_size=100)
    rest = boss.cron.history(id=job.id, page_token=first.next_page_token).firings
    assert [firing.id for firing in first.firings] == latest[:-101:-1]
    assert (rest[-1].state, len(rest) <= 2) == (pb.FIRING_STATE_RUNNING, True)


def test_the_operator_schedules_with_grant_flags(server, workspace):
    def cron(*arguments):
        return server.cli("cron", *arguments, cwd=workspace)

    added = cron("add", YEARLY, "--policy", "readonly", "--", "sh", "-c", "echo hi; touch a")
    id = added.stdout.strip()
    assert f"{id}  -" in cron("list").stdout, added.stderr
    done = cron("trigger", id)
    assert (done.returncode, done.stdout, (workspace / "a").exists()) == (1, "hi\n", False)
    assert "failed" in cron("history", id).stdout
    assert cron("remove", id).returncode == 0


def test_a_scheduled_agent_does_not_get_the_right_to_schedule(server, workspace):
    flags = ("--agent", "tidy", "--model", "inline/x", "--json")
    job = json.loads(server.cli("cron", "add", YEARLY, *flags, cwd=workspace).stdout)
    server.owner.cron.remove(id=job["id"])
    access = job["definition"]["agent"]["access"]
    assert access["write"] == [str(workspace)]
    assert not [right for right in access["allow"] if right.startswith(("cron", "agent"))]
