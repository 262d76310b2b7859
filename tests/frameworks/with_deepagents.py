import asyncio
import os
import sys

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests.sandboxes import SandboxIntegrationTests

import oxios
from harness import Sleeper, eventually
from oxios.integrations.deepagents import OxiosSandbox


@pytest.fixture(scope="module")
def local(tmp_path_factory, shared_home):
    # The suite runs `python`, as an activated environment has it.
    os.environ["PATH"] = f"{sys.prefix}/bin:/usr/bin:/bin"
    with oxios.local(workspace=tmp_path_factory.mktemp("workspace"), home=shared_home) as kernel:
        yield kernel


@pytest.fixture
def backend(local):
    with OxiosSandbox(local) as made:
        yield made


class TestSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, local):
        with OxiosSandbox(local) as made:
            yield made


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def test_a_whole_task(backend):
    calls = [
        ("write_file", {"file_path": "/tmp/job.py", "content": "print(6 * 9)\n"}),
        ("edit_file", {"file_path": "/tmp/job.py", "old_string": "9", "new_string": "7"}),
        ("read_file", {"file_path": "/tmp/job.py"}),
        ("grep", {"pattern": "6 * 7", "path": "/tmp"}),
        ("execute", {"command": "python3 /tmp/job.py"}),
    ]
    script = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": n}]) for n, a in calls]
    agent = create_deep_agent(Scripted(messages=iter([*script, "Done."])), backend=backend)
    said = {m.name: m.text for m in agent.invoke({"messages": "Go."})["messages"]}
    assert "print(6 * 7)" in said["read_file"] and "/tmp/job.py" in said["grep"]
    assert said["execute"].startswith("42\n") and said[None] == "Done."


def test_names_stay_data(backend, hostile_names):
    for name in hostile_names:
        folder, file = f"/tmp/d/{name}", f"/tmp/d/{name}/{name}"
        assert not backend.write(file, "old").error and not backend.edit(file, "old", "new").error
        assert backend.read(file).file_data["content"] == "new"
        assert [entry["path"] for entry in backend.ls(folder).entries] == [file]
        assert [match["path"] for match in backend.grep("new", folder).matches] == [file]
        assert [match["path"] for match in backend.glob("*", folder).matches] == [name]
        assert not backend.grep(name, folder, name).matches
        assert not backend.delete(folder).error
    assert backend.read("/tmp/pwned").error
    backend.execute(f"echo {hostile_names[0]}")
    assert not backend.read("/tmp/pwned").error


def test_overwriting_and_line_ends(local):
    with OxiosSandbox(local, overwrite=True) as backend:
        backend.write("/tmp/f", "old")
        backend.write("/tmp/f", "a\r\nb\r\n")
        backend.edit("/tmp/f", backend.read("/tmp/f").file_data["content"], "c\nd")
        assert backend.download_files(["/tmp/f"])[0].content == b"c\r\nd\r\n"


async def test_a_command_is_stopped_by_its_timeout_or_by_cancellation(backend):
    late = await backend.aexecute("echo a; echo b >&2; echo c; sleep 60", timeout=0.2)
    assert late.exit_code == 124 and late.output.startswith("a\nb\nc\noxios: timed out")
    sleeper = Sleeper()
    task = asyncio.create_task(backend.aexecute(sleeper.shell))
    await asyncio.to_thread(eventually, sleeper.count)
    task.cancel()
    await asyncio.wait([task])
    eventually(lambda: not sleeper.count())


def test_narrowing_and_revocation_show(local, backend):
    backend.write("notes", "mine")
    reader = local.narrow(read=["."], exec=["argv"])
    narrowed = OxiosSandbox(reader)
    assert narrowed.read("notes").file_data["content"] == "mine"
    assert "--write" in narrowed.edit("notes", "mine", "theirs").error
    path = narrowed.sandbox.files.realpath("notes")
    assert narrowed.upload_files([(path, b"")])[0].error == "permission_denied"
    assert "--exec shell" in narrowed.execute("true").output
    local.tokens.revoke(token=reader.token)
    for call in (narrowed.execute, narrowed.read):
        with pytest.raises(oxios.TokenRevoked):
            call("notes")
