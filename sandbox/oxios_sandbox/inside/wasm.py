"""The Wasm worker: one process, inside a sandbox, for one job.

A job either compiles a module or runs one. The worker that compiles never runs a guest, so a guest
has no way to reach the native code that others will run.
"""

from __future__ import annotations

import json
import os

import wasmtime

from oxios_sandbox.wire import Message

_MAX_TABLE_ELEMENTS = 10_000_000


def work(request: Message, fds: list[int]) -> int:
    """`fds` are a socket for the verdict, then the module, then the artifact when compiling."""
    job = request["wasm"]
    config = wasmtime.Config()
    config.consume_fuel = job["fuel"] is not None
    # C++ programs built with current toolchains need these.
    config.wasm_exceptions = True
    engine = wasmtime.Engine(config)
    try:
        if job["action"] == "compile":
            return _compile(engine, fds[1], fds[2])
        return _run(engine, request, fds[1])
    except wasmtime.ExitTrap as exit:
        return int(exit.code)
    except wasmtime.Trap as trap:
        out_of_fuel = "all fuel consumed" in trap.message
        verdict = ("OUT_OF_FUEL" if out_of_fuel else "TRAPPED", _cause(trap.message))
    except _NotStarted as error:
        too_big = "exceeds memory limits" in str(error)
        verdict = ("OUT_OF_MEMORY" if too_big else "NOT_STARTED", str(error))
    except wasmtime.WasmtimeError as error:
        verdict = ("TRAPPED", _cause(str(error)))
    os.write(fds[0], json.dumps(verdict).encode())
    return 1


class _NotStarted(Exception):
    pass


def _cause(text: str) -> str:
    """Wasmtime puts the root cause last, after a backtrace."""
    return " ".join(text.rpartition("Caused by:")[2].split())[-500:]


def _compile(engine: wasmtime.Engine, source: int, artifact: int) -> int:
    with open(source, "rb") as file:
        data = file.read()
    try:
        compiled = wasmtime.Module(engine, data).serialize()
    except wasmtime.WasmtimeError as error:
        raise _NotStarted(f"not a valid WebAssembly module: {_cause(str(error))}") from None
    with open(artifact, "wb") as file:
        file.write(compiled)
    return 0


def _run(engine: wasmtime.Engine, request: Message, artifact: int) -> int:
    job = request["wasm"]
    with open(artifact, "rb") as file:
        module = wasmtime.Module.deserialize(engine, file.read())
    store = wasmtime.Store(engine)
    # The cap is for each memory, so their number is capped too. The sandbox bounds the total.
    store.set_limits(
        memory_size=job["memory_bytes"],
        table_elements=_MAX_TABLE_ELEMENTS,
        instances=1,
        tables=16,
        memories=4,
    )
    if job["fuel"] is not None:
        store.set_fuel(job["fuel"])
    linker = wasmtime.Linker(engine)
    linker.define_wasi()
    try:
        store.set_wasi(_wasi(request))
        start = linker.instantiate(store, module).exports(store).get("_start")
    except wasmtime.ExitTrap:
        raise
    except wasmtime.WasmtimeError as error:
        raise _NotStarted(_cause(str(error))) from None
    if not isinstance(start, wasmtime.Func):
        raise _NotStarted("not a WASI command: it exports no _start")
    start(store)
    return 0


def _wasi(request: Message) -> wasmtime.WasiConfig:
    wasi = wasmtime.WasiConfig()
    wasi.argv = request["argv"]
    wasi.env = list(request["env"].items())
    wasi.inherit_stdin()
    wasi.inherit_stdout()
    wasi.inherit_stderr()
    for path, name, writable in request["wasm"]["folders"]:
        wasi.preopen_dir(path, name, fs_mutable=writable)
    return wasi
