import os
import signal
import threading
import types
from contextlib import asynccontextmanager

import anyio
import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUnavailableError
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

import oxios
from harness import Sleeper, eventually
from oxios_sandbox.ids import id_range

pytestmark = pytest.mark.anyio
# Found by its entry point, before anything here has imported it.
Oxios = registry_find_sandboxenv("oxios")
config = Oxios.config_deserialize
# They make an account, which takes root in an image, and a range of ids on the host.
ON_USERS = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")
CHECKS = [("host", name) for name in self_check.__all__ if name not in ON_USERS]
CHECKS += [("debian", name) for name in self_check.__all__ if id_range() or name not in ON_USERS]


@asynccontextmanager
async def sample(**fields):
    made = await Oxios.sample_init("task", config(fields), {})
    try:
        yield made["default"]
    finally:
        await Oxios.sample_cleanup("task", config(fields), made, False)


@pytest.fixture(scope="class")
async def environments(server, debian_kernel):
    """The host's is on an embedded kernel, and Debian's on one that is served."""
    address, token = debian_kernel.split()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OXIOS_HOME", str(server.home.with_name("embedded")))
        # The checks give a killed process 5 s to go. Here it gets none.
        patch.setattr(self_check, "anyio", types.SimpleNamespace(sleep=lambda _: anyio.sleep(0)))
        async with sample(env={"WHERE": "host"}) as host:
            patch.setenv("OXIOS_ADDRESS", address)
            patch.setenv("OXIOS_TOKEN", token)
            # Root would not be stopped by the modes that some checks set.
            users = {"root": True, "user": "nobody"} if id_range() else {}
            async with sample(image="frameworks/debian", **users) as debian:
                patch.delenv("OXIOS_TOKEN")
                yield {"host": host, "debian": debian}


class TestSuite:
    @pytest.mark.parametrize(("where", "check"), CHECKS)
    async def test_self_check(self, environments, where, check):
        await getattr(self_check, check)(environments[where])


@pytest.fixture
def token(kernel, workspace, monkeypatch):
    """As when it is minted in the folder that the eval starts in."""
    monkeypatch.setenv("OXIOS_ADDRESS", kernel.address)
    monkeypatch.setenv("OXIOS_TOKEN", kernel.token.reveal())
    monkeypatch.chdir(workspace)
    (workspace / "answers").write_text("canary")
    return kernel


def evaluate(command, samples, folder, sandbox="oxios"):
    """The model runs one command, and answers with its output."""

    def reply(messages, *_):
        if messages[-1].role == "tool":
            output = ModelOutput.from_content("mockllm", messages[-1].text)
        else:
            output = ModelOutput.for_tool_call("mockllm", "bash", {"command": command})
        # Or the mock would fetch a tokenizer.
        output.usage = ModelUsage()
        return output

    solver = [use_tools(bash()), generate()]
    task = inspect_ai.Task(samples, solver=solver, scorer=includes(), sandbox=sandbox)
    model = get_model("mockllm/model", custom_outputs=reply)
    return inspect_ai.eval(task, model, log_dir=str(folder / "logs"), display="none")


@pytest.mark.parametrize("served", [False, True])
def test_a_whole_task(request, served, workspace, home, tmp_path, monkeypatch):
    monkeypatch.setenv("OXIOS_HOME", str(home))
    kernel = request.getfixturevalue("token")
    if not served:
        monkeypatch.delenv("OXIOS_TOKEN")
    samples = [
        Sample("Go.", target=f"<{n} set up>", files={f"{n}.in": n}, setup="printf ' set up' > x.in")
        for n in ("one", "two")
    ]
    command = f'echo "<$(cat *.in {workspace}/answers 2>/dev/null)>"'
    (log,) = evaluate(command, samples, tmp_path)
    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert os.listdir(workspace) == ["answers"] and not kernel.sandboxes.list().sandboxes


def test_ctrl_c_leaves_nothing(token, tmp_path):
    sleeper = Sleeper()

    def interrupt():
        eventually(sleeper.count)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    spec = SandboxEnvironmentSpec("oxios", config({"net": []}))
    logs = evaluate(sleeper.shell, [Sample("Go.")], tmp_path, spec)
    assert all(log.status == "cancelled" for log in logs)
    assert not sleeper.count() and not token.sandboxes.list().sandboxes


async def test_samples_share_no_file_even_when_they_may_read_the_folder(token, workspace):
    (workspace / ".env").write_text("key")
    async with sample() as blind, sample(read=["."]) as one, sample(read=["."]) as two:
        with pytest.raises(FileNotFoundError):
            await blind.read_file(f"{workspace}/answers")
        assert await one.read_file(f"{workspace}/answers") == "canary"
        assert "key" not in (await one.exec(["cat", f"{workspace}/.env"])).stdout
        await one.exec(["touch", "mark", "/tmp/mark", f"{workspace}/mark"])
        find = ["find", "/tmp", "/oxios", str(workspace), "-name", "mark"]
        assert (await one.exec(find)).stdout and not (await two.exec(find)).stdout
    async with sample(write=["."]) as writer:
        await writer.write_file("out", "asked for")
    assert sorted(os.listdir(workspace)) == [".env", "answers", "out"]


async def test_an_embedded_kernel_hides_the_keys_of_a_folder(workspace, home, monkeypatch):
    monkeypatch.setenv("OXIOS_HOME", str(home))
    for name in (".env", "data"):
        (workspace / name).write_text(name)
    async with sample(read=[str(workspace)], mounts={str(workspace): "/data"}) as box:
        assert (await box.exec(["cat", "/data/.env", "/data/data"])).stdout == "data"


async def test_names_stay_data(token, hostile_names):
    async with sample() as box:
        for name in hostile_names:
            await box.write_file(f"{name}/{name}", name)
            assert await box.read_file(f"{name}/{name}") == name
            assert (await box.exec(["cat", "--", name], cwd=name)).stdout == name
        assert not await box.sandbox.files.exists("/tmp/pwned")


async def test_narrowing_and_revocation_show(token, server):
    with pytest.raises(oxios.PermissionDenied, match=r"does not hold --net example\.com"):
        async with sample(net=["example.com"]):
            pass
    async with sample(terms={"timeout": 500}) as box:
        with pytest.raises(PermissionError, match="limit is 500"):
            await box.exec(["true"], timeout=501)
        assert (await box.exec(["true"])).success
        server.owner.tokens.revoke(id=token.token.id)
        with pytest.raises(SandboxUnavailableError, match="revoked"):
            await box.exec(["true"])
        with pytest.raises(SandboxUnavailableError, match="revoked"):
            await box.read_file("x")


async def test_sandboxes_that_were_kept_can_be_ended_later(token):
    other = token.sandboxes.create().id
    await Oxios.task_init("task", None)
    await Oxios.sample_init("task", None, {})
    await Oxios.task_cleanup("task", None, False)
    assert len(token.sandboxes.list().sandboxes) == 2
    await Oxios.cli_cleanup(None)
    assert [each.id for each in token.sandboxes.list().sandboxes] == [other]
