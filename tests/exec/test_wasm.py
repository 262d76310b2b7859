import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from guests import SLEEP, SPIN, build_c, third_party, wat
from harness import eventually
from oxios import Outcome


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_c("tool", tmp_path_factory.mktemp("wasm"))


@pytest.fixture
def tool(built, workspace):
    shutil.copy(built, workspace)
    return lambda handle, *words, **more: handle.exec.run(
        argv=["tool.wasm", *map(str, words)], **more
    )


def test_a_third_party_program_writes_into_the_workspace(mint, workspace):
    program = third_party("icepll")
    handle = mint(toolchains=[program])
    result = handle.exec.run(argv=[program, "-i", "12", "-o", "48", "-f", "pll.v"])
    assert (result.exit_code, result.isolation.engine) == (0, "wasm")
    assert "DIVF" in (workspace / "pll.v").read_text()
    with pytest.raises(oxios.PermissionDenied):
        mint().exec.run(argv=[program])


def test_arguments_variables_input_and_exit_code_pass_through(kernel, tool):
    result = tool(kernel, "echo", "é", env={"GREETING": "hi"}, stdin=b"\0\xff")
    assert (result.stdout, result.exit_code) == ("é hi ".encode() + b"\0\xff", 3)


def test_a_guest_sees_the_granted_folders_and_no_more(kernel, mint, tool, workspace, tmp_path):
    (outside := tmp_path / "outside").write_text("canary")
    (workspace / ".env").write_text("canary")
    (workspace / "tmp").mkdir()
    (workspace / "tmp/note").write_text("fine")
    (workspace / "out").symlink_to("../outside")
    (workspace / "in").symlink_to("tmp/note")
    for path in ("tmp/note", workspace / "tmp/note", "in"):
        assert tool(kernel, "cat", path).stdout == b"fine"
    for path in (outside, "../outside", "out", ".env"):
        result = tool(kernel, "cat", path)
        assert (result.stdout, result.exit_code) == (b"", 1)
    assert tool(mint(unmask=[".env"]), "cat", ".env").stdout == b"canary"
    assert tool(mint(read=[outside]), "cat", outside).stdout == b"canary"


def test_a_guest_writes_only_where_it_may(kernel, tool, workspace):
    for folder in ("out", ".git/hooks"):
        (workspace / folder).mkdir(parents=True)
    partly = kernel.narrow(read=["."], write=["out"])
    assert tool(partly, "put", "new").exit_code == 1
    assert tool(kernel, "put", ".git/hooks/new").exit_code == 1
    assert [tool(partly, "put", "out/new").exit_code, tool(kernel, "put", "new").exit_code] == [
        0,
        0,
    ]


def test_memory_is_capped(kernel, tool, workspace):
    assert tool(kernel, "allocate", 100).exit_code == 0
    small = kernel.narrow(memory="32M")
    assert [tool(small, "allocate", size).exit_code for size in (8, 100)] == [0, 1]
    wat(workspace / "big.wasm", '(memory 1000) (func (export "_start"))')
    assert small.exec.run(argv=["big.wasm"]).outcome == Outcome.OUTCOME_OUT_OF_MEMORY


def test_a_sleeping_and_a_spinning_guest_stop_and_a_third_finishes(kernel, tool, workspace):
    programs = [wat(workspace / "sleep.wasm", SLEEP), wat(workspace / "spin.wasm", SPIN)]
    with ThreadPoolExecutor() as pool:
        stuck = [pool.submit(kernel.exec.run, argv=[p], timeout_seconds=1) for p in programs]
        assert tool(kernel, "allocate", 1).exit_code == 0
        assert [run.result().outcome for run in stuck] == [Outcome.OUTCOME_TIMED_OUT] * 2


def test_fuel_stops_a_guest_and_the_token_can_impose_it(kernel, tool, workspace):
    wat(workspace / "spin.wasm", SPIN)
    assert tool(kernel, "allocate", 1, fuel=10**9).exit_code == 0
    for result in (
        kernel.exec.run(argv=["spin.wasm"], fuel=10**6),
        kernel.narrow(fuel=10**6).exec.run(argv=["spin.wasm"]),
    ):
        assert result.outcome == Outcome.OUTCOME_OUT_OF_FUEL


def test_revocation_stops_a_guest(kernel, workspace):
    child = kernel.narrow()
    id = child.processes.start(argv=[wat(workspace / "sleep.wasm", SLEEP)]).id
    kernel.tokens.revoke(token=child.token)
    assert kernel.processes.list().processes[0].result.outcome == Outcome.OUTCOME_REVOKED, id


@pytest.mark.parametrize(
    ("content", "outcome", "said"),
    [
        (b"#!/bin/sh\n", "NOT_STARTED", "not a WebAssembly file"),
        (b"", "NOT_STARTED", "not a WebAssembly file"),
        (b"\0asm\1\0\0\0\xff\xff", "NOT_STARTED", "not a valid WebAssembly"),
        ("(func)", "NOT_STARTED", "no _start"),
        ('(import "env" "f" (func)) (func (export "_start"))', "NOT_STARTED", "env::f"),
        ('(func (export "_start") unreachable)', "TRAPPED", "unreachable"),
        (None, "NOT_STARTED", "does not exist"),
    ],
)
def test_a_bad_module_gets_one_clear_line(kernel, workspace, content, outcome, said):
    if content is not None:
        path = workspace / "bad.wasm"
        wat(path, content) if isinstance(content, str) else path.write_bytes(content)
    result = kernel.exec.run(argv=["bad.wasm"])
    assert Outcome.Name(result.outcome) == f"OUTCOME_{outcome}"
    assert said in result.message
    assert "\n" not in result.message
    assert result.exit_code >= 126


def test_the_cache_follows_the_content_and_no_guest_can_see_it(server, mint, workspace):
    handle = mint(write=[server.home.parent])
    exit_with = '(import "wasi_snapshot_preview1" "proc_exit" (func (param i32)))'
    exit_with += '(memory (export "memory") 1)'
    for code in (11, 12, 11):
        body = f'{exit_with} (func (export "_start") i32.const {code} call 0)'
        assert handle.exec.run(argv=[wat(workspace / "x.wasm", body)]).exit_code == code
    eventually(lambda: list((server.home / "cache/wasm").iterdir()))
    assert handle.exec.run(argv=["ls", "-A", server.home]).stdout == b""


def test_a_token_may_hold_wasm_alone(kernel, tool):
    only = kernel.narrow(exec=["wasm"])
    assert tool(only, "allocate", 1).exit_code == 0
    with pytest.raises(oxios.PermissionDenied):
        only.exec.run(argv=["true"])
    with pytest.raises(oxios.PermissionDenied):
        tool(kernel.narrow(exec=["argv"]), "allocate", 1)
