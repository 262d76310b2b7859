import asyncio
import json
import os
import re
import subprocess
from contextlib import ExitStack, closing

import pytest
from mcp import Client, MCPError, StdioServerParameters

import oxios
from harness import OXIOS, PYTHON, Sleeper, cli, eventually
from mocks import mcp_stdio
from oxios._bridge.connection import Connection
from oxios._bridge.server import Bridge
from oxios_server.cli.commands.mcp import _as_before
from oxios_server.core.home import Home
from oxios_server.domains.exec import MCP_LABEL
from oxios_server.domains.mcp.config import Configuration


def bridge(*flags, cwd=None, **env):
    return StdioServerParameters(
        command=OXIOS[0], args=[*OXIOS[1:], "mcp", *flags], cwd=cwd, env=env
    )


async def cancelling_kills(client):
    sleeper = Sleeper()
    call = asyncio.create_task(client.call_tool("exec_run", {"argv": sleeper.argv}))
    await asyncio.to_thread(eventually, sleeper.count)
    call.cancel()
    await asyncio.to_thread(eventually, lambda: not sleeper.count())
    assert not (await client.call_tool("exec_run", {"argv": ["true"]})).is_error


def test_with_no_set_up_it_serves_the_current_folder_under_worker(home, workspace, tmp_path):
    (tmp_path / "outside").write_text("canary")

    async def scene():
        async with Client(bridge(cwd=workspace, OXIOS_HOME=str(home))) as client:
            assert str(workspace) in client.instructions
            listing = await client.list_tools()
            assert len(listing.model_dump_json(exclude_none=True)) < 21_000
            tools = {tool.name: tool for tool in listing.tools}
            assert tools["files_read"].annotations.read_only_hint
            assert tools["files_write"].annotations.destructive_hint
            assert tools["files_read"].input_schema["required"] == ["path"]
            assert not [name for name in tools if name.startswith(("tokens", "audit", "mcp"))]
            await client.call_tool("files_write", {"path": "a.txt", "text": "é\n"})
            assert "clear_env" not in tools["exec_run"].input_schema["properties"]
            ran = await client.call_tool("exec_run", {"shell": "cat a.txt", "clear_env": True})
            assert (ran.content[0].text, ran.is_error) == ("exit code 0\nstdout:\né", False)
            refused = await client.call_tool("files_read", {"path": "../outside"})
            assert refused.is_error and f"--read {tmp_path}/outside" in refused.content[0].text
            with pytest.raises(MCPError, match="Unknown tool") as unknown:
                await client.call_tool("tokens_inspect", {})
            assert unknown.value.code == -32602
            await cancelling_kills(client)

    asyncio.run(scene())
    assert not list((home / "run").iterdir())


def test_flags_narrow_a_given_token_and_revoking_it_ends_the_service(server, mint):
    configuration, mock = Configuration(Home(str(server.home))), mcp_stdio.__file__
    configuration.add("relay", {"command": PYTHON, "args": [mock], "toolchains": [mock]})
    handle = mint(mcp=["relay"])
    env = {"OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": handle.token.reveal()}
    flags = ["--mcp", "relay/echo", "--mcp", "relay/picture"]
    flags += ["--tool", "exec.run", "--tool", "mcp.list", "--tool", "mcp.call"]

    async def scene():
        async with Client(bridge(*flags, **env), mode="legacy") as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert {*tools} == {"exec_run", "mcp_list", "mcp_call", "relay__echo", "relay__picture"}
            assert tools["relay__echo"].input_schema == mcp_stdio.SCHEMA
            assert (await client.call_tool("relay__echo", {"n": 1})).content[0].text == '{"n": 1}'
            assert (await client.call_tool("relay__picture")).content[0].data == mcp_stdio.PNG
            refused = await client.call_tool("relay__instance")
            assert refused.is_error and "--mcp relay/instance" in refused.content[0].text
            await cancelling_kills(client)
            handle.tokens.revoke(id=handle.token.id)
            assert "revoked" in (await client.call_tool("relay__echo")).content[0].text
            with pytest.raises(MCPError, match="revoked"):
                await client.list_tools()

    try:
        asyncio.run(scene())
    finally:
        configuration.remove("relay")


def test_stdout_is_only_protocol_and_a_host_that_leaves_ends_its_commands(home, workspace):
    sleeper = Sleeper()
    about = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": about}
    run = {"name": "exec_run", "arguments": {"shell": f"echo noise; {sleeper.shell}"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": run},
    ]
    env = {**os.environ, "OXIOS_HOME": str(home), "OXIOS_LOG": "debug"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*OXIOS, "mcp"], cwd=workspace, env=env, text=True, **pipes) as process:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
        eventually(sleeper.count, 60)
        out, errors = process.communicate(timeout=60)
    assert (process.returncode, sleeper.count()) == (0, 0)
    assert "tools.list" in errors
    replies = [json.loads(line) for line in out.splitlines()]
    assert replies[0]["result"]["protocolVersion"] == "2024-11-05"


def test_it_does_not_start_on_a_bad_token_or_by_chance_in_the_home_folder(server, workspace):
    stray = cli("mcp", home=server.home, cwd=workspace, env={"HOME": str(workspace)})
    assert (stray.returncode, stray.stdout) == (125, "") and "--workspace" in stray.stderr
    revoked = server.mint(workspace=workspace)
    revoked.tokens.revoke(id=revoked.token.id)
    dead = server.cli("mcp", token=revoked.token)
    assert (dead.returncode, dead.stdout) == (125, "") and "revoked" in dead.stderr


async def said(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


def test_the_compact_list_is_small_and_every_tool_can_still_be_found_and_called(kernel, workspace):
    async def check(client):
        listing = await client.list_tools()
        assert len(listing.model_dump_json(exclude_none=True)) < 5000
        assert "processes" in listing.tools[-2].description
        assert "processes_start" not in [tool.name for tool in listing.tools]
        found = await said(client, "tools_find", query="start a server in the background")
        assert "processes_start" in [json.loads(line)["name"] for line in found.splitlines()]
        names = await said(client, "tools_find")
        assert "files_mkdir" in names and "web_search" not in names
        await said(client, "tools_call", name="files_mkdir", arguments={"path": "/tmp/made"})
        await said(client, "files_move", path="/tmp/made", to="moved")
        assert (workspace / "moved").is_dir()
        for bad in ({"name": "nope"}, {"name": "tokens_mint"}, {"tool": "files_ls"}):
            assert (await client.call_tool("tools_call", bad)).is_error
        # The token may make these calls, but a model may not.
        for name in ("tokens_inspect", "tokens.inspect", "files_picture", "exec_share_tmp"):
            assert "unknown tool" in await said(client, "tools_call", name=name)
        assert "permission denied" in await said(client, "tools_call", name="memory_list")

    async def scene():
        async with oxios.connect_async(kernel.address, kernel.token) as handle:
            with closing(Connection(handle)) as connection:
                async with Client(Bridge(lambda context: connection, compact=True)) as client:
                    await check(client)

    asyncio.run(scene())


def stage_by(handle, name):
    return handle.exec.run(shell=f"echo hi >{name}", stage=True).stage.id


def test_a_restart_takes_over_its_own_stages_and_no_others(home, workspace):
    def start(*flags):
        return Client(bridge(*flags, cwd=workspace, OXIOS_HOME=str(home)))

    def local(**terms):
        return oxios.local(home=home, workspace=workspace, auto_toolchains=False, **terms)

    def found(**terms):
        """By the kernel that `oxios mcp` would start, without the cost of the rest."""
        with local(label=MCP_LABEL, **terms) as kernel:
            return str(kernel.stages.list())

    async def scene():
        with local() as theirs:
            other = stage_by(theirs, "other")
        async with start("--compact") as client:
            assert (await client.list_tools()).tools[-1].name == "tools_call"
            text = await said(client, "exec_run", shell="echo hi >new", stage=True)
        stage = re.search(r"stage_\w+", text)[0]
        assert stage not in found(hide=["new"])
        with local(label=MCP_LABEL, net=["example.test"]) as heir:
            listed = str(heir.stages.list())
            assert stage in listed and other not in listed
            assert stage not in found()
            assert heir.stages.commit(id=stage).changes == 1

    asyncio.run(scene())
    assert (workspace / "new").read_text() == "hi\n"


def test_so_does_one_whose_flags_narrow_a_token(server, kernel, monkeypatch):
    env = {"OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": kernel.token.reveal()}
    monkeypatch.setenv("OXIOS_TOKEN", env["OXIOS_TOKEN"])
    with ExitStack() as held:
        stage = stage_by(_as_before(kernel.narrow(timeout=60), held), "new")

    async def scene():
        async with Client(bridge("--timeout", "60", **env)) as client:
            assert stage in await said(client, "stages_list")
            with ExitStack() as held:
                assert not _as_before(kernel.narrow(timeout=60), held).stages.list().stages

    asyncio.run(scene())
