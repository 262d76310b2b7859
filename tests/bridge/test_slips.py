"""A model's slip is refused before anything is done. The rpcs take what they always took."""

import asyncio

import pytest

import oxios
from harness import Sleeper, eventually
from oxios._toolbox import AsyncToolbox, Toolbox, slips
from oxios._toolbox.tools import describe, offered
from oxios.v1 import options_pb2 as options

EDITS = [{"old": "keep", "new": "x"}]


@pytest.fixture
def box(kernel):
    return Toolbox(kernel)


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("files_write", {"path": "a"}, "text is missing"),
        ("files_write", {"path": "a", "text": None}, "text is missing or null"),
        ("files_write", {"path": "a", "content": "x"}, "no 'content'"),
        ("files_write", {"path": "a", "text": ["x"]}, "must be a string"),
        ("files_write", {"path": "a", "text": "x", "append": "true"}, "true or false"),
        ("files_write", '{"path": "b", "text": "x", "path": "a"}', "given twice"),
        ("files_write", '{"path": "a", "text": "cut o', "not JSON"),
        ("files_write", {"path": "a/", "text": "x"}, "names a folder"),
        ("files_edit", {"path": "a", "edits": [{"old": "keep"}]}, "edits[0].new is missing"),
        ("files_edit", {"path": "a", "edits": [*EDITS, {"old": "me", "new": None}]}, "[1].new"),
        ("files_edit", {"path": "a", "edits": EDITS, "dry_run": True, "dryRun": False}, "twice"),
        ("files_edit", {"path": "a", "edits": EDITS, "dryrun": True}, "no 'dryrun'"),
        ("alias_call", {"alias": "x", "tool": "files_write", "arguments": {"path": "a"}}, "text"),
    ],
)
def test_a_slip_leaves_the_file_as_it_was(box, workspace, tool, arguments, said):
    (workspace / "a").write_text("keep me")
    result = box.call(tool, arguments)
    assert result.is_error and said in result.text
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"a": "keep me"}


def test_an_empty_value_that_is_stated_and_a_bare_rpc_still_work(box, kernel, workspace):
    (file := workspace / "a").write_text("keep me")
    box.call("files_edit", {"path": "a", "edits": [{"old": " me", "new": ""}]})
    assert file.read_text() == "keep"
    kernel.files.edit(path="a", edits=[{"old": "ke"}])
    assert file.read_text() == "ep"
    box.call("files_write", {"path": "a", "text": ""})
    kernel.files.write(path="~/b")
    assert file.read_text() == (workspace / "~/b").read_text() == ""


@pytest.mark.parametrize(
    ("tool", "arguments", "missing"),
    [
        ("files_write", {"path": "a"}, "text"),
        ("browser_type", {"selector": "#a"}, "text"),
        ("budget_set", {"token_id": "a"}, "budget"),
        ("persona_set_active", {}, "name"),
        ("a2a_complete", {"id": "a"}, "result"),
    ],
)
def test_what_would_be_cleared_if_left_out_is_required(box, tool, arguments, missing):
    assert missing in describe(offered()[tool]).schema["required"]
    assert f"{missing} is missing" in box.call(tool, arguments).text


def test_every_tool_with_effects_refuses_an_unknown_name_or_a_wrong_type(box):
    wrong = {"string": 1, "boolean": "no", "integer": True, "number": [], "array": "a", "object": 1}
    for name, rpc in offered().items():
        if rpc.effect != options.EFFECT_READ_ONLY:
            assert "there is no 'nope'" in box.call(name, {"nope": 1}).text
            for key, schema in describe(rpc).schema["properties"].items():
                assert f"{key} must be" in box.call(name, {key: wrong[schema["type"]]}).text


ODD_STARTS = ["~", "~/x", "~bob/x", "$HOME/x", "${workspace}/x", "file:///x", "C:/x", "undefined"]
ODD = [
    *ODD_STARTS,
    *('"a.txt"', "`a.txt`", "'my dir'/a", "<a.txt>", " a.txt", "a.txt ", "src /a", "a.txt\n"),
    *("\ufeffa.txt", "src\\a.py", "my\\ file", "my%20file", "a.py:12", "a.py#L3-L5", "src/*.py"),
]


@pytest.mark.parametrize("path", ODD)
def test_a_mistyped_path_makes_nothing_but_an_odd_name_that_exists_works(
    box, kernel, workspace, path
):
    result = box.call("files_write", {"path": path, "text": "x"})
    assert "give a plain path" in result.text and not [*workspace.iterdir()]
    if path in ODD_STARTS:
        assert not box.call("files_write", {"path": f"./{path}", "text": ""}).is_error
    else:
        kernel.files.write(path=path)
    assert not box.call("files_write", {"path": path, "text": "x"}).is_error
    assert (workspace / path).read_text() == "x"


def test_ordinary_paths_raise_no_doubt(workspace):
    message = offered()["files_write"].method.input_type
    for path in (
        *("my notes/it's.md", "app/[id]/$slug.tsx", "~$report.docx", "a.txt~", "10:30.log"),
        *("@types/a.d.ts", "資料\u3000一.txt", "caf\\xe9", "100%.txt", f"{workspace}/a"),
    ):
        assert not slips.doubts(message, {"path": path, "text": ""}, str(workspace))


def test_the_asyncio_toolbox_checks_paths_too(kernel, workspace):
    async def write(path):
        async with oxios.connect_async(kernel.address, kernel.token) as handle:
            return await AsyncToolbox(handle).call("files_write", {"path": path, "text": "x"})

    assert "lacks its first /" in asyncio.run(write(f"{workspace}/a"[1:])).text
    (workspace / "odd ").touch()
    assert not asyncio.run(write("odd ")).is_error


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("agent_spawn", {"goal": "g", "hide": ["*.pem", "~/.ssh"]}),
        ("security_request", {"reason": "r", "access": {"read": ["~/data"]}}),
        ("cron_add", {"expression": "@daily", "shell": "true", "cwd": "~"}),
        ("cron_add", {"expression": "@daily", "agent": {"goal": "g", "protect": ["~/a"]}}),
    ],
)
def test_a_mistyped_grant_or_mask_is_refused(box, tool, arguments):
    assert "~ is not expanded" in box.call(tool, arguments).text


def test_signal_zero_does_not_end_the_process(box, kernel):
    sleeper = Sleeper()
    id = kernel.processes.start(argv=sleeper.argv).id
    eventually(sleeper.count)
    assert box.call("processes_signal", {"id": id, "signal": 0}).is_error and sleeper.count()
    assert not box.call("processes_signal", {"id": id}).is_error
    eventually(lambda: not sleeper.count())


def test_shell_syntax_in_argv_is_refused_but_not_a_pattern_or_separator(box, workspace):
    (workspace / "a").write_text("x|>y")
    for line in ("rm -f b && ls a", "rm -f b > a", "rm -f b | cat a", "mkdir -p ~/b"):
        assert "no shell reads argv" in box.call("exec_run", {"argv": line.split()}).text
    assert [path.name for path in workspace.iterdir()] == ["a"]
    for line in ("grep > a", "cut -f 2 -d | a", "sh -c ~/none||true"):
        assert not box.call("exec_run", {"argv": line.split()}).is_error


def test_a_variable_in_argv_is_refused_but_not_in_a_script_or_a_search(box, workspace):
    for line in ("mkdir -p $TMPDIR/b", "touch ${HOME}", "sort --output=$OUT_DIR/b"):
        assert "no shell reads argv" in box.call("exec_run", {"argv": line.split()}).text
    assert not list(workspace.iterdir())
    (workspace / "a").write_text("$HOME/b")
    for line in ("grep -F $HOME/b a", "awk $NF a", "sh -c $HOME/none||true"):
        assert not box.call("exec_run", {"argv": line.split()}).is_error
