"""What passes through the gateway unchanged, and what one failure may not touch."""

import asyncio
import json

import pytest

import oxios
from harness import PYTHON, eventually
from mocks import mcp_stdio
from oxios._bridge import messages
from oxios._toolbox import Toolbox
from oxios._toolbox.gateway import RelayedTool
from oxios._toolbox.tmp import held_open
from oxios.v1.mcp_pb2 import WatchMcpToolsRequest


def test_large_integers_and_the_order_of_keys_are_kept(user, name):
    box, big = Toolbox(user), {"z": mcp_stdio.BIG, "a": [-(2**63), 2**64 - 1, 1.0, None]}
    tools = {tool.name: tool for tool in box.tools()}
    assert tools[f"{name}__echo"].schema["properties"]["n"]["maximum"] == mcp_stdio.BIG
    assert str(mcp_stdio.BIG) in box.call("mcp_list").text
    for result in (
        box.call(f"{name}__mirror", big),
        box.call("mcp_call", {"tool": f"{name}/mirror", "arguments": big}),
    ):
        assert json.dumps(result.structured) == json.dumps(big)
        assert result.text == f"see the structure\n{json.dumps(big)}"
    released = user.mcp.call(tool=f"{name}/mirror", arguments={"n": 1})
    assert released.structured_content.struct_value["n"] == 1


def test_a_result_too_deep_for_a_struct_still_comes_as_json(user, name):
    deep = '{"a": ' * 50 + "1" + "}" * 50
    reply = user.mcp.call(tool=f"{name}/mirror", arguments_json=deep)
    assert (reply.structured_json, reply.HasField("structured_content")) == (deep, False)


def test_no_failure_of_one_call_reaches_another(user, name, workspace):
    first = user.mcp.call(tool=f"{name}/instance").content[0].text
    other = Toolbox(user).start(f"{name}__await_file", {"began": "began", "path": "go"})
    eventually((workspace / "began").exists)
    for bad in ("[]", "{", '{"n": NaN}', r'{"a": "\ud800"}', '{"a":' * 300 + "1" + "}" * 300):
        with pytest.raises(oxios.InvalidRequest, match="arguments"):
            user.mcp.call(tool=f"{name}/echo", arguments_json=bad)
    for tool in ("nonsense", "no_result"):
        with pytest.raises(oxios.Unavailable, match="not a valid"):
            user.mcp.call(tool=f"{name}/{tool}")
    with pytest.raises(oxios.DeadlineExceeded):
        user.mcp.call(tool=f"{name}/hang", timeout_seconds=0.1)
    (workspace / "go").touch()
    assert other.result().text == "found"
    assert user.mcp.call(tool=f"{name}/instance").content[0].text == first


def test_progress_comes_in_order_and_only_to_who_asks(user, name):
    *reports, last = user.mcp.stream(call={"tool": f"{name}/steps"})
    told = [(each.progress.progress, each.progress.message) for each in reports]
    assert told == [(0.5, "half"), (1, "")] and not reports[1].progress.HasField("total")
    assert last.result.content[0].text == user.mcp.call(tool=f"{name}/steps").content[0].text


def test_a_slow_server_holds_up_no_list_and_every_change_is_told(
    narrowed, name, configure, workspace
):
    wait = f'until [ -e go ]; do sleep 0.05; done; exec {PYTHON} "$0"'
    script = mcp_stdio.__file__
    slow = configure(
        command="sh", args=["-c", wait, script], toolchains=[script], start_seconds=300
    )
    user = narrowed(mcp=[name, slow, "later"])

    def servers(listing):
        return {tool.name.partition("/")[0] for tool in listing.tools}

    async def scene():
        async with (
            oxios.connect_async(user.address, user.token) as kernel,
            kernel.mcp.watch(held_open(WatchMcpToolsRequest())) as changes,
            asyncio.timeout(120),
        ):
            await anext(changes)
            await kernel.mcp.list(server=name)
            listing = await kernel.mcp.list(patience_seconds=0.01)
            assert servers(listing) == {name} and "not ready" in listing.failures[0].message
            (workspace / "go").touch()
            await anext(changes)
            assert servers(await kernel.mcp.list(patience_seconds=0.01)) == {name, slow}
            await kernel.mcp.call(tool=f"{name}/grow")
            await anext(changes)
            assert (await kernel.mcp.list(server=name)).tools[-1].name == f"{name}/grown"
            configure("later")
            await anext(changes)
            user.tokens.revoke(id=user.token.id)
            with pytest.raises(oxios.TokenRevoked):
                await anext(changes)

    asyncio.run(scene())


@pytest.mark.parametrize(
    ("inner", "shown"),
    [
        ({"type": "string", "pattern": r"^[a-z]+\.\d$"}, True),
        ({"$ref": "#/properties"}, True),
        ({"$ref": "#/$defs/absent"}, False),
        ({"$ref": "https://example.test/schema"}, False),
        ({"type": "str"}, False),
        ({"type": "string", "pattern": "(?P<a>b)"}, False),
    ],
)
def test_a_host_is_shown_no_output_schema_that_would_cost_it_the_whole_list(inner, shown):
    output = {"type": "object", "properties": {"a": inner}}
    tool = RelayedTool("s__t", "", {"type": "object"}, False, False, {"outputSchema": output})
    assert messages.tool(tool).output_schema == (output if shown else None)
