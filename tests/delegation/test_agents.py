import json
import re
import uuid

import pytest

import oxios
from harness import Sleeper, eventually
from oxios.agent import tool_call
from oxios.v1 import agent_pb2 as pb

IDLE = tool_call("a2a_receive", wait_seconds=600)
DONE = tool_call("finish", success=True, summary="all done")
LISTENING = {"allow": ["a2a:read"]}


def ended(handle, agent):
    return handle.agent.wait(id=agent.id).agent


def test_an_agent_works_with_what_it_was_given_and_no_more(boss, bot, workspace, server):
    (workspace / "docs").mkdir()
    writes = [tool_call("files_write", path=path, text="x") for path in ("docs/a", "b")]
    model = bot(boss, *writes, DONE)
    started = boss.agent.spawn(goal="write", model=model, access={"write": ["docs"]}).agent
    agent = ended(boss, started)
    assert (agent.state, agent.output) == (pb.AGENT_STATE_DONE, "all done")
    assert (agent.steps, agent.tool_calls) == (3, 2)
    assert [path.name for path in workspace.rglob("*")] == ["docs", "a"]
    (refusal,) = [r for r in server.audit(boss) if r["event"] == "refusal"]
    assert refusal["links"] == [boss.token.id, agent.link]
    assert not any("oxios_cap_" in str(request) for request in bot.seen)
    assert [link.revoked for link in boss.tokens.tree().links] == [False, True]


@pytest.mark.parametrize(
    ("request_", "error", "cause"),
    [
        ({"access": {"net": ["a.test"]}}, oxios.PermissionDenied, "does not hold --net a.test"),
        ({"model": "openai/x"}, oxios.PermissionDenied, "openai/x"),
        ({"model": ""}, oxios.InvalidRequest, "name the agent's model"),
        ({"goal": " "}, oxios.InvalidRequest, "needs a goal"),
        ({"policy": "../x.toml"}, oxios.InvalidRequest, "unknown policy"),
        ({"name": "a\nb"}, oxios.InvalidRequest, "a name is"),
        ({"tools": ["files.raed"]}, oxios.InvalidRequest, "files.read"),
        ({"ttl_seconds": -1}, oxios.InvalidRequest, "ttl"),
        ({"name": "a", "skills": ["x"]}, oxios.PermissionDenied, "a2a.publish"),
    ],
)
def test_a_spawn_that_is_refused_leaves_no_agent(boss, request_, error, cause):
    with pytest.raises(error, match=cause):
        boss.agent.spawn(**{"goal": "g", "model": "inline/x", **request_})
    assert not boss.agent.list().agents


def test_a_caller_reaches_only_the_agents_beneath_it(boss, bot, mint):
    parent = boss.narrow()
    agent = parent.agent.spawn(goal="g", model=bot(boss, IDLE), access=LISTENING).agent
    for other in (boss.narrow(), parent.narrow(), mint("supervisor")):
        assert not other.agent.list().agents
        for verb in ("get", "wait", "kill", "budget"):
            with pytest.raises(oxios.NotFound):
                getattr(other.agent, verb)(id=agent.id)
    assert boss.agent.wait(id=agent.id, wait_seconds=0.01).agent.state == pb.AGENT_STATE_RUNNING
    assert boss.agent.kill(id=agent.id).agent.stop == "killed"
    assert not boss.agent.list(running=True).agents


@pytest.mark.parametrize("how", ["kill", "revoke"])
def test_stopping_returns_once_the_agents_below_have_stopped(boss, bot, how):
    sleeper, team = Sleeper(), boss.narrow()
    # One model for both, since a child has only its parent's.
    spawn = tool_call("agent_spawn", goal="sleep")

    def answer(request):
        if request.messages[0].text.endswith("sleep"):
            return tool_call("exec_run", argv=sleeper.argv)
        return IDLE if len(request.messages) > 1 else spawn

    top = team.agent.spawn(goal="lead", model=bot(boss, *[answer] * 3), policy="operator").agent
    eventually(sleeper.count)
    boss.agent.kill(id=top.id) if how == "kill" else boss.tokens.revoke(id=team.token.id)
    child, parent = boss.agent.list().agents
    assert sleeper.count() == 0
    assert (child.parent, child.state, parent.state) == (top.id, *[pb.AGENT_STATE_STOPPED] * 2)


def test_what_an_agent_started_ends_with_it(boss, bot):
    sleeper = Sleeper()

    def when_it_runs(request):
        eventually(sleeper.count)
        return DONE

    model = bot(boss, tool_call("processes_start", argv=sleeper.argv), when_it_runs)
    assert ended(boss, boss.agent.spawn(goal="g", model=model).agent).stop == "finished"
    assert sleeper.count() == 0


def test_an_agent_stops_when_its_time_is_up(boss, bot):
    agent = boss.agent.spawn(goal="g", model=bot(boss, IDLE), access=LISTENING, ttl_seconds=1).agent
    assert ended(boss, agent).stop == "expired"


def test_an_agent_spends_its_own_budget_and_its_parents(boss, bot):
    parent, model = boss.narrow(max_model_tokens=10**6), bot(boss, *[tool_call("files_ls")] * 9)
    budget = {"calls": 8, "model_tokens": 10**9}
    agent = parent.agent.spawn(goal="g", model=model, access={"read": ["."]}, budget=budget).agent
    assert (ended(boss, agent).state, ended(boss, agent).stop) == (pb.AGENT_STATE_FAILED, "budget")
    left = boss.agent.budget(id=agent.id).left
    assert (left.HasField("calls"), left.calls, left.HasField("cpu_seconds")) == (True, 0, False)
    assert 0 < left.model_tokens < 10**6


def test_an_agent_has_its_persona_and_recalls_from_its_own_space(mint, bot):
    boss = mint("supervisor", models="inline/*", spaces=[space := f"s{uuid.uuid4().hex}"])
    boss.memory.write(text="Deploys happen on Tuesdays")
    boss.persona.create(name="critic", prompt="Find faults.", role="standard")
    agent = boss.agent.spawn(goal="deploy", model=bot(boss, DONE), persona="critic").agent
    assert ended(boss, agent).stop == "finished"
    assert "Find faults." in bot.seen[0].system and "Tuesdays" in bot.seen[0].system
    assert [len(boss.agent.list(space=name).agents) for name in (space, "default")] == [1, 0]


def test_fan_out_is_capped_and_narrowing_is_no_way_round(boss, bot):
    request = {"goal": "g", "model": bot(boss, *[IDLE] * 9), "access": LISTENING}
    agents = [boss.narrow().agent.spawn(**request).agent for _ in range(8)]
    with pytest.raises(oxios.BudgetExceeded, match="8 agents"):
        boss.narrow().agent.spawn(**request)
    boss.agent.kill(id=agents[0].id)
    boss.agent.spawn(**request)
    first = boss.agent.list(page_size=5)
    assert len(boss.agent.list(page_token=first.next_page_token).agents) == 4


def test_depth_is_capped(boss, bot):
    def answer(request):
        spawn = tool_call("agent_spawn", goal="deeper", policy="operator")
        return IDLE if len(request.messages) > 1 else spawn

    boss.agent.spawn(goal="g", model=bot(boss, *[answer] * 8), policy="operator")
    eventually(lambda: any("at most 4 deep" in r.messages[-1].text for r in bot.seen))
    assert len(boss.agent.list().agents) == 4


def test_an_agent_acts_under_an_alias_and_outlives_it(boss, bot, workspace):
    def use(request):
        alias = re.search(r"alias-\w+", str(request))[0]
        arguments = {"path": f"file{len(request.messages)}", "text": "x"}
        return tool_call("alias_call", alias=alias, tool="files_write", arguments=arguments)

    def complete(request):
        return tool_call("a2a_complete", id=re.search(r"task-\w+", str(request))[0], result="ok")

    model, access = bot(boss, IDLE, use, complete, use, DONE), {"allow": ["a2a:read", "a2a:write"]}
    agent = boss.agent.spawn(goal="g", name="w", skills=["x"], model=model, access=access).agent
    task = boss.a2a.delegate(to="w", text="t", access={"write": ["."]}, wait_seconds=60).task
    assert (task.result, ended(boss, agent).stop) == ("ok", "finished")
    assert [path.name for path in workspace.iterdir()] == ["file3"]
    assert "has ended" in bot.seen[-1].messages[-1].text
    assert not boss.a2a.query().cards


def test_the_operator_lists_and_kills_agents(boss, bot, server):
    agent = boss.agent.spawn(goal="a\x1b[2J", model=bot(boss, IDLE), access=LISTENING).agent
    listed = server.cli("agents", "list", "--running").stdout
    assert agent.id in listed and "\x1b" not in listed
    assert json.loads(server.cli("agents", "kill", agent.id, "--json").stdout)["stop"] == "killed"
    waited = server.cli("agents", "wait", agent.id)
    assert (waited.returncode, waited.stdout.split()[:2]) == (1, ["state", "stopped"])
