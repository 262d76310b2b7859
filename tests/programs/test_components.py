import mmap
import os
import time

import pytest
import wasmtime
from google.protobuf.json_format import MessageToDict

import oxios
from oxios import Outcome
from oxios_sandbox.artifacts import Cache

# A record this large is passed by address, so `echo` returns it by returning that address.
LIBRARY = """
(component
  (core module $m
    (memory (export "memory") 1)
    (global $free (mut i32) (i32.const 64))
    (func (export "realloc") (param i32 i32 i32 i32) (result i32)
      global.get $free
      (global.set $free
        (i32.and (i32.const -8)
          (i32.add (i32.add (global.get $free) (local.get 3)) (i32.const 7)))))
    (func (export "same") (param i32) (result i32) local.get 0)
    (func (export "add") (param i32 i32) (result i32) (i32.add (local.get 0) (local.get 1)))
    (func (export "count") (result i32)
      (i32.store (i32.const 0) (i32.add (i32.load (i32.const 0)) (i32.const 1)))
      (i32.load (i32.const 0)))
    (func (export "grow") (result i32) (memory.grow (i32.const 2048)))
    (func (export "spin") (loop br 0))
    (func (export "trap") unreachable))
  (core instance $i (instantiate $m))
  (type $e (enum "red" "green")) (export $colour "colour" (type $e))
  (type $f (flags "read" "write")) (export $mode "mode" (type $f))
  (type $v (variant (case "empty") (case "size" u8) (case "on" bool)))
  (export $shape "shape" (type $v))
  (type $r (record
    (field "flag" bool) (field "big" u64) (field "small" s8) (field "real" f64)
    (field "letter" char) (field "text" string) (field "bytes" (list u8))
    (field "pairs" (list (tuple string s32))) (field "colour" $colour) (field "mode" $mode)
    (field "shape" $shape) (field "maybe" (option string)) (field "twice" (option (option u8)))
    (field "outcome" (result u32 (error string)))))
  (export $all "all" (type $r))
  (func (export "echo") (param "it" $all) (result $all)
    (canon lift (core func $i "same") (memory (core memory $i "memory"))
      (realloc (core func $i "realloc"))))
  (func $add (param "a" s32) (param "b" s32) (result s32) (canon lift (core func $i "add")))
  (instance (export "demo:math/sums") (export "add" (func $add)))
  (func (export "count") (result u32) (canon lift (core func $i "count")))
  (func (export "grow") (result s32) (canon lift (core func $i "grow")))
  (func (export "spin") (canon lift (core func $i "spin")))
  (func (export "trap") (canon lift (core func $i "trap"))))
"""
COMMAND = """
(component
  %s
  (core module $m (func (export "run") (result i32) %s))
  (core instance $i (instantiate $m))
  (func $run (result (result)) (canon lift (core func $i "run")))
  (instance (export "wasi:cli/run@0.2.3") (export "run" (func $run))))
"""
EVERYTHING = {
    "flag": True,
    "big": str(2**64 - 1),
    "small": -128,
    "real": 0.5,
    "letter": "€",
    "text": "grüß\0",
    "bytes": [0, 255],
    "pairs": [["a", -1]],
    "colour": "green",
    "mode": ["read", "write"],
    "shape": {"on": True},
    "maybe": "",
    "twice": {"some": None},
    "outcome": {"err": "no"},
}


@pytest.fixture
def call(kernel, workspace):
    (workspace / "lib.wasm").write_bytes(wasmtime.wat2wasm(LIBRARY))

    def make(function, handle=kernel, timeout=None, **arguments):
        return handle.components.call(
            path="lib.wasm", function=function, arguments=arguments, timeout_seconds=timeout
        )

    return make


@pytest.mark.parametrize(
    ("imports", "body", "outcome", "code", "said"),
    [
        ("", "i32.const 0", "EXITED", 0, ""),
        ("", "i32.const 1", "EXITED", 1, ""),
        ("", "unreachable", "TRAPPED", 134, "unreachable"),
        ("", "(loop br 0) i32.const 0", "OUT_OF_FUEL", 152, "fuel"),
        (
            '(import "a:b/c" (instance (export "f" (func))))',
            "i32.const 0",
            "NOT_STARTED",
            126,
            "a:b/c",
        ),
        ("", "f32.const 0", "NOT_STARTED", 126, "not a valid WebAssembly component"),
    ],
)
def test_a_command_component_runs_like_a_module(
    kernel, workspace, imports, body, outcome, code, said
):
    (workspace / "x.wasm").write_bytes(wasmtime.wat2wasm(COMMAND % (imports, body)))
    result = kernel.exec.run(argv=["x.wasm"], fuel=100_000)
    assert (Outcome.Name(result.outcome), result.exit_code) == (f"OUTCOME_{outcome}", code)
    assert said in result.message


def test_exports_are_listed_with_their_types(kernel, call):
    listed = {e.name: e.signature for e in kernel.components.exports(path="lib.wasm").exports}
    assert listed["demo:math/sums#add"] == "func(a: s32, b: s32) -> s32"
    assert "shape: variant {empty, size(u8), on(bool)}" in listed["echo"]
    assert call("add", a=2, b="40").value.number_value == 42
    assert "not a WASI command" in kernel.exec.run(argv=["lib.wasm"]).message


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"shape": {"empty": None}, "maybe": None, "twice": None, "outcome": {"ok": 7}, "big": 1},
        {"shape": {"size": 1}, "twice": {"some": 3}, "real": "-Infinity", "mode": [], "bytes": []},
    ],
)
def test_every_kind_of_value_comes_back_as_it_went(call, changes):
    assert MessageToDict(call("echo", it=EVERYTHING | changes).value) == EVERYTHING | changes


def test_a_value_that_does_not_fit_is_refused_by_name(call):
    for field, value in [
        *(("small", bad) for bad in (128, 1.5, True, "x", None)),
        *(("big", bad) for bad in (-1, 2.0**60, str(2**64))),
        ("letter", "ab"),
        ("bytes", [256]),
        ("pairs", [["a"]]),
        ("colour", "blue"),
        ("mode", ["exec"]),
        ("shape", "size"),
        ("outcome", {"ok": 1, "err": ""}),
        ("extra", 1),
    ]:
        with pytest.raises(oxios.InvalidRequest, match=rf"it\.{field}"):
            call("echo", it=EVERYTHING | {field: value})
    with pytest.raises(oxios.InvalidRequest, match=r"b is missing; add is func\(a: s32"):
        call("add", a=1)
    with pytest.raises(oxios.InvalidRequest, match=r"it could be: .*count"):
        call("absent")


def test_each_call_has_a_fresh_instance_within_the_tokens_limits(kernel, call):
    assert [call("count").value.number_value for _ in range(2)] == [1, 1]
    assert call("grow").value.number_value == 1
    assert call("grow", kernel.narrow(memory="64M")).value.number_value == -1
    assert call("spin", timeout=0.2).run.outcome == Outcome.OUTCOME_TIMED_OUT
    trapped = call("trap")
    assert (trapped.run.outcome, trapped.HasField("value")) == (Outcome.OUTCOME_TRAPPED, False)


def test_calling_needs_wasm_exec_and_the_file(kernel, call):
    for terms in ({"exec": ["argv"]}, {"commands": ["other.wasm"]}, {"hide": ["lib.wasm"]}):
        with pytest.raises(oxios.PermissionDenied):
            call("count", kernel.narrow(**terms))
    assert call("count", kernel.narrow(exec=["wasm"], commands=["lib.wasm"])).run.exit_code == 0


def test_compiling_has_a_deadline(kernel, workspace):
    functions = "(func (result i32) (i32.add (i32.const 1) (i32.const 2)))" * 20_000
    (workspace / "big.wasm").write_bytes(
        wasmtime.wat2wasm(f"(component (core module {functions}))")
    )
    result = kernel.exec.run(argv=["big.wasm"], timeout_seconds=0.01)
    assert (result.exit_code, result.message) == (124, "compiling big.wasm timed out after 0.01 s")


def test_a_large_files_digest_is_remembered_only_until_it_changes(tmp_path):
    cache, file = Cache(str(tmp_path)), tmp_path / "x.wasm"
    file.write_bytes(bytes(2 << 20))
    before = file.stat()
    cache.remember(before, time.time(), "too fresh")
    assert cache.recall(before) is None
    cache.remember(before, time.time() + 60, "key")
    assert cache.recall(file.stat()) == "key"
    time.sleep(0.02)
    file.write_bytes(b"\1" * (2 << 20))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.recall(file.stat()) is None


def test_a_file_changed_through_a_mapping_does_not_run_its_old_code(kernel, workspace):
    def module(code):
        return wasmtime.wat2wasm(f"""(module
          (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
          (memory (export "memory") 32) (data (i32.const 0) "{"x" * (1 << 20)}")
          (func (export "_start") (call $exit (i32.const {code}))))""")

    (path := workspace / "a.wasm").write_bytes(old := module(7))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = old
        # Long enough for its timestamps to look settled.
        time.sleep(2.1)
        assert kernel.exec.run(argv=["a.wasm"]).exit_code == 7
        mapped[:] = module(8)
    assert kernel.exec.run(argv=["a.wasm"]).exit_code == 8
