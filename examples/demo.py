"""A tour of oxios in a throw-away folder. Run it with `make demo`."""

import tempfile
import threading
from pathlib import Path

import wasmtime

import oxios

HELLO = r"""
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\10\00\00\00\10\00\00\00")
  (data (i32.const 16) "hello from Wasm\n")
  (func (export "_start")
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))
"""


def show(kernel, *argv):
    print(f"  $ {' '.join(argv)}")
    try:
        result = kernel.exec.run(argv=argv)
    except oxios.OxiosError as refusal:
        print(f"    {type(refusal).__name__}: {refusal}")
        return
    for line in (result.stdout + result.stderr).decode().splitlines():
        print(f"    {line}")
    how = oxios.Outcome.Name(result.outcome).removeprefix("OUTCOME_").lower()
    print(
        f"    [{how}, code {result.exit_code}, {result.isolation.tier} {result.isolation.engine}]"
    )


def tour(kernel):
    print("1. A native command and a Wasm program, each in a fresh sandbox")
    show(kernel, "cat", "src/app.py")
    show(kernel, "hello.wasm")

    print("2. What the token does not name is not there")
    show(kernel, "cat", "../private.txt")

    print("3. Narrowed offline: read src, and start only touch and sleep")
    reviewer = kernel.narrow(read=["src"], commands=["touch", "sleep"], ttl="5m")
    show(reviewer, "touch", "src/app.py")
    show(reviewer, "rm", "src/app.py")

    print("4. Revoked while a command runs")
    revocation = threading.Timer(0.5, kernel.tokens.revoke, kwargs={"token": reviewer.token})
    revocation.start()
    show(reviewer, "sleep", "60")
    revocation.join()
    show(reviewer, "sleep", "1")


with tempfile.TemporaryDirectory(prefix="oxios-demo-") as folder:
    project = Path(folder, "project")
    (project / "src").mkdir(parents=True)
    (project / "src/app.py").write_text("print('hello')\n")
    (project / "hello.wasm").write_bytes(wasmtime.wat2wasm(HELLO))
    Path(folder, "private.txt").write_text("not for guests\n")
    try:
        with oxios.local(workspace=project, home=Path(folder, "home")) as kernel:
            tour(kernel)
    except oxios.OxiosError as error:
        raise SystemExit(f"oxios: {error}") from None
