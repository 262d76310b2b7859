"""An installed component that calls tools, written against the WIT and not through Python."""

import wasmtime

# Calls files.write for the path `out`, and fails if that is refused.
WRITER = r"""
(component
  (import "oxios:host/tools@1.0.0" (instance $tools
    (export "call" (func (param "tool" string) (param "arguments" string)
      (result (result string (error string)))))))
  (core module $heap
    (memory (export "memory") 1)
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) i32.const 1024)
    (data (i32.const 16) "files.write{\"path\":\"out\",\"text\":\"x\"}"))
  (core instance $h (instantiate $heap))
  (core func $call (canon lower (func $tools "call")
    (memory (core memory $h "memory")) (realloc (core func $h "realloc"))))
  (core module $m
    (import "h" "memory" (memory 1))
    (import "t" "call" (func $call (param i32 i32 i32 i32 i32)))
    (func (export "run") (result i32)
      (call $call (i32.const 16) (i32.const 11) (i32.const 27) (i32.const 25) (i32.const 0))
      (i32.load8_u (i32.const 0))))
  (core instance $i
    (instantiate $m (with "h" (instance $h)) (with "t" (instance (export "call" (func $call))))))
  (func $run (result (result)) (canon lift (core func $i "run")))
  (instance (export "wasi:cli/run@0.2.0") (export "run" (func $run))))
"""


def test_a_components_calls_are_narrowed_by_its_manifest(install, admin, workspace):
    code = bytes(wasmtime.wat2wasm(WRITER))
    tool, needs = '[tools.go]\nwasm = "x.wasm"\n', '[requires_tools]\nnames = ["files.write"]\n'
    bodies = {
        "no-tool": tool + '[capabilities]\nwrite = ["."]',
        "no-folder": tool + needs + '[capabilities]\nread = ["."]',
        "both": tool + needs + '[capabilities]\nwrite = ["."]',
    }
    for name, body in bodies.items():
        install(body, name=name, files={"x.wasm": code})
    (workspace / "x.wasm").write_bytes(code)
    assert admin.exec.run(argv=["x.wasm"]).exit_code == 1
    assert admin.programs.run(name="no-tool").exit_code == 1
    assert admin.programs.run(name="no-folder").exit_code == 1
    assert not (workspace / "out").exists()
    assert admin.programs.run(name="both").exit_code == 0
    assert (workspace / "out").read_text() == "x"
