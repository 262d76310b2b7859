import re

import pytest

import oxios
from oxios.agent import AgentRuntime, Seed, inline_model, scripted


def prompt(handle, name=None):
    return handle.persona.get(name=name).persona.prompt


def first_request(handle, seed):
    """What a run under this handle puts before its model."""
    seen, script = [], scripted("done")

    def model(request):
        seen.append(request)
        return script(request)

    with inline_model(handle, "inline/bot", model) as name:
        assert AgentRuntime(handle, name).run(seed).error is None
    named = re.findall(r"- Domain (\w+): (.*)", seen[0].system)
    tools = {f"{domain}_{name}" for domain, names in named for name in names.split(", ")}
    return str(seen[0].system) + str(seen[0].messages), tools


def test_an_update_changes_only_what_it_gives(boss):
    boss.persona.create(name="critic", prompt="Doubt.", role="readonly", description="d")
    boss.persona.update(name="critic", role="", description="e")
    persona = boss.persona.get(name="critic").persona
    assert (persona.prompt, persona.role, persona.description) == ("Doubt.", "", "e")
    with pytest.raises(oxios.Conflict):
        boss.persona.create(name="critic")
    with pytest.raises(oxios.InvalidRequest, match="unknown role"):
        boss.persona.update(name="critic", role="./mine.toml")


def test_a_prompt_travels_only_down_the_tree(mint, boss, team):
    child, sibling, neighbour = boss.narrow(), boss.narrow(), mint("operator", spaces=team)
    neighbour.persona.create(name="critic", prompt="planted")
    boss.persona.create(name="critic", prompt="mine")
    assert prompt(child, "critic") == "mine"
    with pytest.raises(oxios.NotFound):
        child.persona.update(name="critic", prompt="planted")
    with pytest.raises(oxios.NotFound):
        child.persona.delete(name="critic")
    for name in ("critic", "only"):
        child.persona.create(name=name, prompt="planted")
    assert [prompt(h, "critic") for h in (boss, sibling, child)] == ["mine", "mine", "planted"]
    assert [p.prompt for p in boss.persona.list().personas if p.token_id] == ["mine"]
    with pytest.raises(oxios.NotFound):
        boss.persona.set_active(name="only")


def test_only_a_token_with_every_space_shares_a_persona(mint, boss, team):
    everywhere = mint("operator", spaces="*")
    with pytest.raises(oxios.PermissionDenied):
        boss.persona.create(name=team, shared=True)
    everywhere.persona.create(name=team, prompt="shared", shared=True)
    with pytest.raises(oxios.PermissionDenied):
        boss.persona.update(name=team, prompt="planted", shared=True)
    assert (prompt(boss, team), prompt(boss)) == ("shared", "")
    boss.persona.set_active(name=team)
    everywhere.persona.delete(name=team, shared=True)
    everywhere.persona.create(name=team, prompt="another", shared=True)
    assert prompt(boss) == ""


def test_a_persona_is_active_for_the_caller_alone(boss):
    child = boss.narrow()
    for name in "ab":
        boss.persona.create(name=name, prompt=name)
    boss.persona.set_active(name="a")
    assert prompt(child) == ""
    child.persona.set_active(name="b")
    assert (prompt(boss), prompt(child)) == ("a", "b")
    assert [p.name for p in boss.persona.list(page_size=1).personas if p.active] == ["a"]
    boss.persona.set_active()
    assert not boss.persona.get().HasField("persona")


def test_an_agent_takes_the_active_persona_whose_role_only_narrows(mint):
    handle = mint(models="inline/bot", allow=["persona:read", "persona:write"])
    handle.persona.create(name="Critic", prompt="Doubt it all.", role="readonly")
    text, usual = first_request(handle, "g")
    assert "Doubt it all." not in text and "files_write" in usual
    handle.persona.set_active(name="Critic")
    text, tools = first_request(handle, "g")
    assert "Doubt it all." in text and "files_write" not in tools
    handle.persona.update(name="Critic", role="supervisor")
    _, tools = first_request(handle, "g")
    assert {name.partition("_")[0] for name in tools - usual} == {"persona"}


def test_an_agent_recalls_what_bears_on_its_goal_if_it_may(server, mint, team):
    handle = mint("operator", models="inline/bot", spaces=team)
    for text in ("Releases need a signed tag.", "Lunch is at noon."):
        handle.memory.write(text=text)
    text, _ = first_request(handle, Seed("cut a release", cspace_hint="standard"))
    assert "signed tag" in text and "Lunch" not in text
    text, _ = first_request(handle, Seed("cut a release", cspace_hint="worker"))
    assert "signed tag" not in text
    assert not [record for record in server.audit(handle) if record["event"] == "refusal"]
