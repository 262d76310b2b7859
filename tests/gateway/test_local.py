import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import oxios
from harness import PYTHON, eventually
from mocks import mcp_stdio
from mocks.web import WebMock
from oxios._shared.structs import from_struct
from oxios._toolbox import Toolbox
from oxios_server.domains.mcp.mcp_handlers import MAX_PER_TREE


def say(handle, tool, **arguments):
    return handle.mcp.call(tool=tool, arguments=arguments).content[0].text


def running(name):
    found = 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += path.read_bytes().endswith(f".py\0{name}\0".encode())
        except OSError:
            continue
    return found


def test_tools_keep_their_schemas_and_arguments_their_types(user, name):
    tools = user.mcp.list().tools
    assert [tool.name for tool in tools] == [f"{name}/{tool}" for tool in mcp_stdio.TOOLS]
    assert from_struct(tools[0].input_schema)["$defs"] == mcp_stdio.SCHEMA["$defs"]
    assert json.loads(tools[0].listed_json)["inputSchema"] == mcp_stdio.SCHEMA
    arguments = {"a": [1, 2.5, None, True, {"é": "€"}], "n": 3}
    assert say(user, f"{name}/echo", **arguments) == json.dumps(arguments)


def test_a_server_needs_no_exec_right_and_gives_none(user, name):
    bare = user.narrow(exec=[], commands=[])
    assert say(bare, f"{name}/echo") == "{}"
    with pytest.raises(oxios.PermissionDenied):
        bare.exec.run(argv=["true"])


def test_a_token_is_scoped_to_a_server_or_to_one_tool(user, name, configure, kernel):
    other, one = configure(), user.narrow(mcp=[f"{name}/echo"])
    assert [tool.name for tool in one.mcp.list(server=name).tools] == [f"{name}/echo"]
    assert say(one, f"{name}/echo") == "{}"
    for handle, tool in ((one, f"{name}/instance"), (user, f"{other}/echo")):
        with pytest.raises(oxios.PermissionDenied) as refusal:
            say(handle, tool)
        assert refusal.value.flag == f"--mcp {tool}"
    for handle in (user, kernel):
        with pytest.raises(oxios.PermissionDenied):
            handle.mcp.list(server=other)
    assert not running(other)


def test_a_server_sees_its_callers_files_and_is_not_shared(user, name, workspace):
    (workspace / "src").mkdir()
    for file in ("src/a", "notes", ".env"):
        (workspace / file).write_text(f"canary {file}")
    reviewer, read = user.narrow(read=["src"]), f"{name}/read"
    assert say(user, read, path="notes") == "canary notes"
    assert "canary" not in say(user, read, path=".env")
    assert say(reviewer, read, path="src/a") == "canary src/a"
    refused = reviewer.mcp.call(tool=read, arguments={"path": "notes"})
    assert refused.is_error and refused.hints[0].flag == f"--read {workspace}/notes"
    assert "Read-only" in say(reviewer, f"{name}/write", path="src/b")
    instances = [say(handle, f"{name}/instance") for handle in (user, user, reviewer)]
    assert instances[0] == instances[1] != instances[2]


def test_a_servers_own_terms_only_take_away(user, name, configure, workspace, tmp_path):
    (tmp_path / "outside").write_text("canary")
    assert say(user, f"{name}/write", path="a") == "1"
    configure(name, narrow={"read": [".", str(tmp_path)]})
    assert say(user, f"{name}/read", path="a") == "x"
    assert "Read-only" in say(user, f"{name}/write", path="a")
    assert "canary" not in say(user, f"{name}/read", path=str(tmp_path / "outside"))
    eventually(lambda: running(name) == 1)


def test_a_hidden_file_made_after_the_server_started_stays_hidden(user, name, workspace):
    say(user, f"{name}/instance")
    for file in (".env", "note"):
        (workspace / file).write_text("new")
    assert [say(user, f"{name}/read", path=file) == "new" for file in (".env", "note")] == [
        False,
        True,
    ]


def test_a_server_reaches_only_its_callers_hosts(mint, name):
    with WebMock() as granted, WebMock() as other:
        handle = mint(mcp=[name], net=[f"127.0.0.1:{granted.port}"])
        assert not handle.mcp.call(tool=f"{name}/fetch", arguments={"url": granted.url()}).is_error
        refused = handle.mcp.call(tool=f"{name}/fetch", arguments={"url": other.url()})
        assert granted.requests and not other.requests
        assert refused.denials[0].flag == f"--net 127.0.0.1:{other.port}"


def test_a_rule_holds_for_a_server_and_each_call_hears_of_its_own_refusal(mint, name):
    with WebMock() as mock:
        rule = f"GET 127.0.0.1:{mock.port}"
        handle = mint(mcp=[name], net=[f"{rule}/a"])
        for path, flags in [("/b", [f"--net '{rule}/b'"]), ("/a", [])] * 2:
            reply = handle.mcp.call(tool=f"{name}/fetch", arguments={"url": mock.url(path=path)})
            assert [denial.flag for denial in reply.denials] == flags
        assert [seen.path for seen in mock.requests] == ["/a"] * 2


def test_calls_side_by_side_share_one_start(user, name):
    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(lambda _: say(user, f"{name}/instance"), range(12)))) == 1


@pytest.mark.parametrize(
    ("tool", "error", "cause"),
    [
        ("crash", oxios.Unavailable, "exited with code 3; its last error output: out of luck"),
        ("hang", oxios.DeadlineExceeded, "did not answer within 0.3 s"),
        ("long_line", oxios.Unavailable, "flooding: it wrote more than 16777216 bytes"),
        ("errors", oxios.Unavailable, "flooding"),
        ("chatter", oxios.Unavailable, "flooding: it wrote more than 10000 lines"),
    ],
)
def test_a_server_that_fails_gives_a_clear_error_and_is_restarted(user, name, tool, error, cause):
    first = say(user, f"{name}/instance")
    with pytest.raises(error, match=cause):
        user.mcp.call(tool=f"{name}/{tool}", timeout_seconds=0.3 if tool == "hang" else 0)
    assert say(user, f"{name}/instance") != first
    eventually(lambda: running(name) == 1)


def test_a_bad_request_or_answer_leaves_the_server_running(user, name):
    first = say(user, f"{name}/instance")
    with pytest.raises(oxios.InvalidRequest, match="refused the request: unknown: 'nope'"):
        say(user, f"{name}/nope")
    with pytest.raises(oxios.Unavailable, match="not a valid"):
        say(user, f"{name}/nonsense")
    with pytest.raises(oxios.InvalidRequest, match="NaN"):
        say(user, f"{name}/echo", n=float("nan"))
    with pytest.raises(oxios.PermissionDenied, match="limit is 5"):
        user.narrow(timeout=5).mcp.call(tool=f"{name}/echo", timeout_seconds=6)
    assert say(user, f"{name}/instance") == first


def test_servers_that_do_not_start_do_not_hide_the_others(narrowed, name, configure, caplog):
    silent = configure(command="sleep", args=["300"], start_seconds=0.3)
    missing = configure(command="/no/such/server")
    removed = configure(command="true", toolchains=["/no/such/folder"])
    handle = narrowed(mcp=[name, silent, missing, removed, "absent"])
    listing = handle.mcp.list()
    failures = {failure.server: failure.message for failure in listing.failures}
    assert len(listing.tools) == len(mcp_stdio.TOOLS) and len(failures) == 3
    assert "did not start within 0.3 s" in failures[silent]
    assert "/no/such/server" in failures[missing]
    assert "/no/such/folder" in failures[removed]
    assert f"{name}__echo" in [tool.name for tool in Toolbox(handle).tools()]
    assert "/no/such/server" in caplog.text
    with pytest.raises(oxios.NotFound, match="no MCP server named absent"):
        say(handle, "absent/tool")


def test_revoking_returns_once_the_server_is_gone(server, user, name, workspace):
    child = user.narrow()
    pending = Toolbox(child).start(f"{name}__hang", {"marker": "began"})
    eventually((workspace / "began").exists)
    assert running(name) == 1
    user.tokens.revoke(id=child.token.id)
    assert not running(name)
    assert isinstance(pending.result().error, oxios.TokenRevoked)
    events = [(record["event"], record.get("tool")) for record in server.audit(child)]
    assert {("call", "mcp.call"), ("mcp.start", None), ("exit", None)} <= set(events)


def test_an_idle_server_ends_and_gives_back_its_slot(narrowed, name, configure):
    configure(name, idle_seconds=0.5)
    handle = narrowed(mcp=[name], max_concurrent_runs=1)
    first = say(handle, f"{name}/instance")
    eventually(lambda: not running(name))
    eventually(lambda: not Toolbox(handle).call("exec_run", {"argv": ["true"]}).is_error)
    assert say(handle, f"{name}/instance") != first


def test_a_server_counts_against_the_budget_of_concurrent_runs(narrowed, name):
    handle = narrowed(mcp=[name], max_concurrent_runs=1)
    assert say(handle, f"{name}/echo") == "{}"
    with pytest.raises(oxios.BudgetExceeded):
        say(handle.narrow(), f"{name}/echo")


def test_narrowing_cannot_start_servers_without_end(user, name):
    for _ in range(MAX_PER_TREE + 2):
        assert say(user.narrow(), f"{name}/echo") == "{}"
    eventually(lambda: running(name) == MAX_PER_TREE)


def test_cancelling_a_call_tells_the_server_and_leaves_it(user, name, workspace):
    pending = Toolbox(user).start(f"{name}__hang", {"marker": "began"})
    eventually((workspace / "began").exists)
    pending.cancel()
    eventually(lambda: say(user, f"{name}/cancelled") == "1")


def test_models_get_the_gateways_tools_as_their_own(user, name):
    box = Toolbox(user)
    tools = {tool.name: tool for tool in box.tools()}
    echo = tools[f"{name}__echo"]
    assert (echo.schema, echo.description, echo.read_only) == (mcp_stdio.SCHEMA, "Repeats.", True)
    assert tools[f"{name}__write"].destructive
    (odd,) = (tool for tool in tools if tool.startswith(f"{name}__odd_name_"))
    assert box.call(odd).text == "odd"
    assert box.call(f"{name}__structured").text == '{"n": 1}'
    assert box.call(f"{name}__picture").images[0].mime_type == "image/png"
    assert box.call(f"{name}__read", {"path": "absent"}).is_error


def test_a_programs_server_runs_under_its_manifest(mint, workspace):
    folder = workspace / "notes"
    folder.mkdir()
    shutil.copy(mcp_stdio.__file__, folder / "server.py")
    (folder / "SKILL.md").write_text("Reads notes.\n")
    (folder / "program.toml").write_text(
        '[program]\nname = "gateway-notes"\nversion = "1.0.0"\ndescription = "Reads notes."\n'
        '[capabilities]\nread = ["."]\n'
        f'[[mcp]]\nname = "notes"\ncommand = "{PYTHON}"\nargs = ["{{program}}/server.py"]\n'
    )
    operator, user = mint("operator"), mint(mcp=["notes"])
    operator.program.install(source={"location": str(folder)})
    try:
        assert say(user, "notes/read", path="notes/SKILL.md") == "Reads notes.\n"
        assert "Read-only" in say(user, "notes/write", path="a")
        assert say(user, "notes/instance") == say(user, "notes/instance")
    finally:
        operator.program.remove(name="gateway-notes")
    assert not user.mcp.list().tools


def test_what_servers_write_beyond_json_costs_no_tool_and_no_answer(user, name):
    box = Toolbox(user)
    schemas = {tool.name: tool.schema for tool in box.tools()}
    assert schemas[f"{name}__infinite"]["properties"] == {"n": {}, "any": True}
    assert box.call(f"{name}__infinite").text == '{"n": 1}'
    assert user.mcp.call(tool=f"{name}/half_emoji", timeout_seconds=20).content[0].text == "cut ?"
    assert say(user, f"{name}/echo", whole="😀") == json.dumps({"whole": "😀"})
