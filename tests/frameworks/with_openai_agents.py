import asyncio
import io
import os
from contextlib import asynccontextmanager
from pathlib import Path

import agents
import pytest
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

import oxios
from oxios.integrations.openai_agents import OxiosSandboxClient
from oxios_sandbox.ids import id_range
from serving import answers, listens, serve

pytestmark = pytest.mark.anyio
agents.set_trace_processors([])
agents.set_tracing_disabled(True)


@pytest.fixture
async def handle(kernel):
    async with oxios.connect_async(kernel.address, kernel.token) as connected:
        yield connected


@asynccontextmanager
async def started(handle, **config):
    async with await OxiosSandboxClient(handle, **config).create() as session:
        yield session


async def test_a_whole_task(home, monkeypatch):
    monkeypatch.setenv("OXIOS_HOME", str(home))
    call = function_call("exec_command", {"cmd": "python3 job.py"}, call_id="1")
    model = ScriptedModel([[call], [assistant_message("Done.")]])
    manifest = Manifest(entries={"job.py": File(content=b"print(6 * 7)")})
    agent = SandboxAgent(
        name="coder", model=model, default_manifest=manifest, capabilities=[Shell()]
    )
    config = agents.RunConfig(sandbox=SandboxRunConfig(client=OxiosSandboxClient()))
    result = await agents.Runner.run(agent, "Go.", run_config=config)
    assert result.final_output == "Done." and result.new_items[1].output.endswith("42\n")


async def test_a_session_resumes_from_its_sandbox_or_its_snapshot(handle, workspace, tmp_path):
    client = OxiosSandboxClient(handle)
    manifest = Manifest(entries={"[a]": File(content=b"1", ephemeral=True)})
    first = await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path), manifest=manifest)
    await first.start()
    await first.exec("echo kept | tee a /tmp/outside; echo 2 > '[a]'")

    def resumed(session):
        return client.resume(
            client.deserialize_session_state(client.serialize_session_state(session.state))
        )

    async with await resumed(first) as second:
        assert (await second.exec("cat a /tmp/outside")).stdout == b"kept\nkept\n"
    assert not await first.running()
    async with await resumed(second) as third:
        assert (await third.exec("cat a /tmp/outside '[a]'")).stdout == b"kept\n1"
    await client.delete(first)
    assert not (await handle.sandboxes.list()).sandboxes and not os.listdir(workspace)


async def test_a_slow_command_goes_on_and_takes_input(handle):
    async with started(handle) as session:
        update = await session.pty_exec_start("read x; echo got $x", tty=True, yield_time_s=0.1)
        update = await session.pty_write_stdin(
            session_id=update.process_id, chars="it\n", yield_time_s=20
        )
        assert (update.exit_code, update.process_id) == (0, None) and b"got it" in update.output
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 60", timeout=0.1)


async def test_an_image_has_the_usual_workspace_and_users(server, small_tar, mint):
    assert server.cli("image", "import", small_tar, "--name", "small").returncode == 0
    token = mint(images=["small"], root=True).token
    async with (
        oxios.connect_async(server.address, token) as handle,
        started(handle, image="small", root=True) as session,
    ):
        assert (await session.exec("pwd; id -u")).stdout == b"/workspace\n0\n"
        if id_range():
            assert (await session.exec("id -u", user="user")).stdout == b"1000\n"
        else:
            with pytest.raises(oxios.Unenforceable, match="cannot act as user"):
                await session.exec("id -u", user="user")


async def test_names_stay_data(handle, hostile_names):
    async with started(handle) as session:
        # The SDK reads a backslash as a slash.
        for name in hostile_names[:-1]:
            await session.mkdir(name)
            await session.write(Path(name, "old"), io.BytesIO(b"x"))
            await session.mv(Path(name, "old"), Path(name, name))
            assert (await session.read(Path(name, name))).read() == b"x"
            assert [Path(entry.path).name for entry in await session.ls(name)] == [name]
            await session.rm(name, recursive=True)
        assert not (await session.exec("test -e /tmp/pwned")).ok()
        await session.exec("ln -s /etc/passwd link")
        with pytest.raises(errors.InvalidManifestPathError):
            await session.read(Path("link"))
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("missing"))


async def test_narrowing_and_revocation_show(handle, workspace):
    (workspace / "notes").write_text("mine")
    with pytest.raises(oxios.PermissionDenied, match="does not hold --write"):
        await OxiosSandboxClient(handle.narrow(read=["."]), write=[str(workspace)]).create()
    child = handle.narrow(ttl="5m")
    folders = {"read": [str(workspace)], "mounts": {str(workspace): "/workspace"}}
    async with started(handle) as blind, started(child, **folders) as session:
        assert not (await blind.exec(f"cat {workspace}/notes")).ok()
        assert (await session.read(Path("notes"))).read() == b"mine"
        with pytest.raises(errors.WorkspaceArchiveWriteError, match=r"--write|read-only"):
            await session.write(Path("notes"), io.BytesIO(b"theirs"))
        await handle.tokens.revoke(token=child.token)
        with pytest.raises(errors.ExecTransportError, match="revoked"):
            await session.exec("true")
        with pytest.raises(errors.WorkspaceArchiveReadError, match="revoked"):
            await session.read(Path("notes"))
        assert not await session.running()


async def test_an_exposed_port_is_on_loopback_while_the_session_lasts(handle, kernel):
    async with started(handle, exposed_ports=[3000]) as session:
        serve(kernel, sandbox_id=session.state.sandbox_id, cwd="/tmp")
        endpoint = await session.resolve_exposed_port(3000)
        assert endpoint == await session.resolve_exposed_port(3000)
        assert await asyncio.to_thread(answers, endpoint.port, endpoint.host)
        with pytest.raises(errors.ExposedPortUnavailableError, match="not configured"):
            await session.resolve_exposed_port(3001)
    assert not listens(endpoint.port)
