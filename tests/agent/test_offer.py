from types import SimpleNamespace

import pytest

from mocks.models import Says
from oxios._toolbox import CORE
from oxios.agent import (
    AgentRuntime,
    Capability,
    Seed,
    ToolRetriever,
    register_tools_from_cspace,
    tool_call,
)
from oxios.agent._offer import Offer
from oxios_policies.policy import TEMPLATES
from oxios_server.domains.models import helper
from oxios_server.domains.models.presets import Endpoint
from oxios_server.domains.models.remote import Remote

DONE = tool_call("finish", success=True, summary="done")


def names(request):
    return [tool.name for tool in request.tools]


def search(query):
    return tool_call("search_capabilities", query=query)


def bytes_sent(request, mock):
    """In this process, since each minted token's helper would load the SDK anew."""
    mock.script = [Says("Hi.")]
    asked = Remote("chat", Endpoint(f"{mock.url}/v1"), "").message(request)
    helper.generate(asked, SimpleNamespace(send=lambda _: None, on_stop=lambda _: None))
    return int(mock.headers[-1]["content-length"])


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_first_request_is_small(play, mint, mock, template):
    kernel = mint(template, models="inline/bot", spaces=template)
    goal = "schedule a job that spawns a sub-agent, and run a python program in a sandbox"
    if "memory:write" in kernel.tokens.inspect().grant.allow.names:
        for number in range(5):
            kernel.memory.write(text=f"{number} {goal} " * 40, space=template)
    assert play(Seed(goal, cspace_hint="inherit"), "Hi.", kernel=kernel).output == "Hi."
    assert 3000 < bytes_sent(play.seen[0], mock) < 10_000


def test_a_large_file_can_be_read_in_a_context_of_4096_tokens(chatter, mock, configure):
    chatter.files.write(path="big", text="".join(f"line {number}\n" for number in range(5000)))
    configure('models."chat/m".context_tokens = 4096')
    mock.script = [Says(calls=[("files_read", {"path": "big"})], usage=(1500, 9)), Says("Hi.")]
    assert AgentRuntime(chatter, "chat/m").run("xyzzy").output == "Hi."
    page = mock.requests[1]["messages"][-1]["content"]
    assert "next_offset" in page and "cut ..." not in page
    assert int(mock.headers[1]["content-length"]) < 10_000


def test_a_search_adds_tools_at_the_end_and_nothing_else_changes_them(play, mint):
    kernel, ls = mint("supervisor", models="inline/bot"), tool_call("files_ls")
    answers = (ls, search("remove a scheduled job"), ls, search("remove a scheduled job"), DONE)
    play(Seed("xyzzy", cspace_hint="inherit"), *answers, kernel=kernel)
    first, second, third, fourth, _ = play.seen
    assert names(first) == [*CORE, "search_capabilities", "finish"]
    assert first.tools == second.tools == third.tools[: len(first.tools)]
    assert "cron_remove" in names(third) and third.tools == fourth.tools
    assert len({request.system for request in play.seen}) == 1


def test_every_tool_is_found_by_its_name_with_all_of_its_arguments(mint):
    held, retriever = register_tools_from_cspace(mint("supervisor")), ToolRetriever()
    among = [Capability(tool.name, "kernel-tool", tool.description) for tool in held]
    assert len(held) > 80
    for tool in held:
        offer = Offer(held)
        offer.take(retriever.rank(among, tool.name), tool.name)
        assert tool in offer.tools([])


def test_tools_and_arguments_that_are_not_shown_can_be_used(play, workspace):
    append = tool_call("files_write", path="a", text="x", append=True)
    move, slip = tool_call("files_move", path="a", to="b"), tool_call("files_stat", file="b")
    play("xyzzy", [append, append, move], slip, DONE)
    assert (workspace / "b").read_text() == "xx"
    assert set(names(play.seen[2])) - set(names(play.seen[0])) == {"files_stat"}


def test_a_search_brings_nothing_that_the_token_lacks(play):
    play("xyzzy", search("cron_add files_move"), DONE)
    assert "files_move" in names(play.seen[1]) and "cron_add" not in str(play.seen[1].tools)


def test_a_token_with_few_tools_is_shown_them_all(play, mint):
    play("xyzzy", DONE, kernel=mint(models="inline/bot", tools=["files.stat", "files.move"]))
    assert {"files_stat", "files_move"} < set(names(play.seen[0]))


def test_the_oldest_tools_make_room_in_a_small_context(kernel):
    offer = Offer(register_tools_from_cspace(kernel))
    for name in ("files_move", "sandboxes_create", "processes_start"):
        offer.take([Capability(name, "kernel-tool", "")], name)
        offer.trim(0)
    assert offer.brought[0] == "files_move"
    offer.trim(4096)
    assert offer.brought == ["processes_start", "processes_read"]
