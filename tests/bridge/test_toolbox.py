import asyncio
import json
import re

import pytest

import oxios
from harness import Sleeper, eventually
from oxios._shared.catalog import catalog
from oxios._toolbox import AsyncToolbox, Toolbox, results
from oxios._toolbox.tools import describe, offered
from oxios.v1.exec_pb2 import RunRequest
from oxios.v1.processes_pb2 import ReadProcessResponse


@pytest.fixture
def box(kernel):
    return Toolbox(kernel)


def test_tools_are_the_tokens_own_with_schemas_and_hints(kernel):
    box = Toolbox(kernel.narrow(tools=["exec.run", "processes.read"]))
    tools = {tool.name: tool for tool in box.tools()}
    assert set(tools) == {"exec_run", "processes_read"}
    run, read = tools["exec_run"], tools["processes_read"]
    assert (run.read_only, run.destructive, read.read_only) == (False, True, True)
    assert run.schema["properties"]["stdin"] == {"type": "string", "description": "Standard input."}
    assert read.schema["properties"]["offset"]["type"] == "integer"
    assert read.schema["required"] == ["id"]


def test_every_offered_tool_has_a_description_and_a_name_that_providers_accept():
    for tool in map(describe, offered().values()):
        assert re.fullmatch("[a-z0-9_]{1,64}", tool.name)
        assert tool.description and "$ref" not in json.dumps(tool.schema)


def test_unlisted_rpcs_cannot_be_called_even_by_the_owner(server):
    box = Toolbox(server.owner)
    unlisted = [rpc.name for rpc in catalog().values() if not rpc.listed]
    assert "tokens.mint" in unlisted
    for name in unlisted:
        assert "unknown tool" in box.call(name).text
        assert "unknown tool" in box.call(name.replace(".", "_")).text


def test_a_command_reads_as_its_exit_code_and_output(box):
    result = box.call("exec_run", {"shell": "cat; echo oh >&2; exit 3", "stdin": "héllo\n"})
    assert (result.text, result.is_error) == ("exit code 3\nstdout:\nhéllo\nstderr:\noh", True)
    result = box.call("exec_run", '{"argv": ["true"], "timeoutSeconds": "9", "cwd": null}')
    assert (result.text, result.is_error) == ("exit code 0", False)


def test_a_timeout_is_named(box):
    result = box.call("exec_run", {"argv": ["sleep", "9"], "timeout_seconds": 0.1})
    assert result.text.startswith("exit code 124 (timed out)")


def test_long_output_keeps_its_ends_and_says_that_it_was_cut(kernel):
    box = Toolbox(kernel, max_chars=2000)
    text = box.call("exec_run", {"shell": "seq 400000; echo failed >&2"}).text
    assert len(text) <= 2000
    assert text.startswith("exit code 0\nstdout:\n[cut: 2688895 bytes in all. The end:]\n")
    assert "399999\n400000\n[The start:]\n1\n2\n" in text and text.endswith("stderr:\nfailed")


def test_refusals_and_hints_name_the_missing_grant(kernel, workspace):
    result = Toolbox(kernel.narrow(exec=["argv"])).call("exec_run", {"shell": "true"})
    assert result.is_error and "--exec shell" in result.text
    assert isinstance(result.error, oxios.PermissionDenied)
    reader = Toolbox(kernel.narrow(read=[workspace]))
    result = reader.call("exec_run", {"argv": ["touch", str(workspace / "a")]})
    assert result.is_error and f"(needs --write {workspace})" in result.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"command": "ls"}, "there is no 'command'; this tool takes: argv, shell"),
        ({"argv": "ls -l"}, "argv must be an array"),
        ({"argv": ["ls", 1]}, "argv[1] must be a string"),
        ({"shell": "ls", "terminal": {"rows": True}}, "terminal.rows must be a number"),
        ({"shell": "ls", "max_output_bytes": 2**40}, "max_output_bytes"),
        ({"shell": "ls", "stdin": "\ud800"}, "surrogate"),
        ('{"shell": ', "not JSON"),
        ("[1]", "must be a JSON object"),
    ],
)
def test_bad_arguments_are_results_that_name_the_cause(box, arguments, cause):
    result = box.call("exec_run", arguments)
    assert result.is_error and cause in result.text


def test_a_model_never_sees_a_token(kernel, box):
    token = kernel.token.reveal()
    echoed = box.call("exec_run", {"argv": ["echo", token]})
    for text in (echoed.text, box.call("exec_run", {token: 1}).text, box.call(token).text):
        assert "[redacted]" in text and token[-20:] not in text


def test_other_replies_read_as_plain_fields(box):
    assert box.call("processes_list").text == "processes: (empty)"
    started = box.call("processes_start", {"shell": "echo hi; exit 2"}).text.removeprefix("id: ")
    waited = box.call("processes_wait", {"id": started})
    assert (waited.text, waited.is_error) == ("running: false\nexit code 2", False)
    read = box.call("processes_read", {"id": started})
    assert read.text == "next_offset: 3\nexit code 2\nstdout:\nhi\n"


def test_a_picture_becomes_an_image_unless_it_is_a_commands_output():
    png = b"\x89PNG\r\n\x1a\n\0\0"
    result = results.success(RunRequest(stdin=png), 1000, judge_exit=False)
    assert result.images == (results.Image("image/png", png),)
    assert not results.success(ReadProcessResponse(stdout=png), 1000, judge_exit=False).images


def test_cancelling_kills_the_command(box):
    sleeper = Sleeper()
    pending = box.start("exec_run", {"argv": sleeper.argv})
    eventually(sleeper.count)
    pending.cancel()
    assert isinstance(pending.result().error, oxios.Cancelled)
    eventually(lambda: not sleeper.count())


def test_cancelling_a_task_kills_the_command(kernel):
    sleeper = Sleeper()

    async def scene():
        async with oxios.connect_async(kernel.address, kernel.token) as handle:
            box = AsyncToolbox(handle)
            assert await box.tools() == Toolbox(kernel).tools()
            task = asyncio.create_task(box.call("exec_run", {"argv": sleeper.argv}))
            await asyncio.to_thread(eventually, sleeper.count)
            task.cancel()
            await asyncio.to_thread(eventually, lambda: not sleeper.count())

    asyncio.run(scene())


def test_a_model_is_told_what_a_staged_command_changed_and_can_commit_it(box, workspace):
    dry = box.call("exec_run", {"shell": "echo hi >new", "dry_run": True}).text
    assert "dry run" in dry and "- added new" in dry and "\n+hi" in dry
    text = box.call("exec_run", {"shell": "echo hi >new; seq 99999", "stage": True}).text
    stage = {"id": re.search(r"stage_\w+", text)[0]}
    assert "\n+hi" in text and "\n99999\n" in text
    assert "\n+hi" in box.call("stages_get", stage).text
    assert not (workspace / "new").exists()
    assert not box.call("stages_commit", stage).is_error
    assert (workspace / "new").read_text() == "hi\n"


@pytest.mark.parametrize("arguments", [r'{"\ud800": 1}', r'{"env": {"\ud800": 1}}'])
def test_half_a_surrogate_pair_in_a_key_is_a_complaint_that_can_be_sent(box, arguments):
    result = box.call("exec_run", arguments)
    assert result.is_error and rb"\ud800" in result.text.encode()
