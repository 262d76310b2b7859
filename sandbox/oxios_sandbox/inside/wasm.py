"""The Wasm worker: one process, inside a sandbox, for one job.

A job either compiles a module or runs one. The worker that compiles never runs a guest, so a guest
has no way to reach the native code that others will run.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import cache
from typing import NoReturn, TypeVar

import wasmtime
from wasmtime.component import Component, Func

from oxios_sandbox import layout
from oxios_sandbox.inside import spawn, wasm_component
from oxios_sandbox.inside.wasm_component import NotStarted, cause
from oxios_sandbox.wire import Message

Code = TypeVar("Code", wasmtime.Module, Component)
_MAX_TABLE_ELEMENTS = 10_000_000
_MODULE_COUNTS = {"instances": 1, "tables": 16, "memories": 4}
# A component is made of many core modules.
_COMPONENT_COUNTS = {"instances": 256, "tables": 64, "memories": 16}
_PRELOADED: dict[tuple[str, bool], Component] = {}
# New instances of preloaded components, by origin and memory limit. A worker has at most one.
_WAITING: dict[tuple[str, int], tuple[wasmtime.Store, Func]] = {}
# Writes a byte to /dev/null. That starts WASI's threads, and touches the pages that guests need.
_WARM_UP = """(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\\08\\00\\00\\00\\01")
  (func (export "_start")
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))))"""


@cache
def _engine(metered: bool) -> wasmtime.Engine:
    config = wasmtime.Config()
    config.consume_fuel = metered
    # C++ programs built with current toolchains need these.
    config.wasm_exceptions = True
    # Four times the default, for interpreters and compilers that recurse.
    config.max_wasm_stack = 2 << 20
    return wasmtime.Engine(config)


@cache
def _linker(engine: wasmtime.Engine) -> wasmtime.Linker:
    linker = wasmtime.Linker(engine)
    linker.define_wasi()
    return linker


def prepare() -> None:
    """In the launcher: what every worker would do first. None of it starts a thread."""
    _linker(_engine(False))
    wasm_component.linker(_engine(False))
    _warm_up_module()


@cache
def _warm_up_module() -> bytes:
    """Compiled by a child, which keeps the compiler's threads and pages out of the launcher."""
    ours, theirs = os.pipe()
    if not (child := os.fork()):
        try:
            with open(theirs, "wb") as pipe:
                pipe.write(wasmtime.Module(_engine(False), _WARM_UP).serialize())
        finally:
            os._exit(0)
    os.close(theirs)
    with open(ours, "rb") as pipe:
        compiled = pipe.read()
    os.waitpid(child, 0)
    return compiled


def preload(path: str, metered: bool) -> None:
    """In the launcher: maps a component of the kernel's own, for every later worker to inherit."""
    before = _descriptors()
    with suppress(wasmtime.WasmtimeError):
        _PRELOADED[path, metered] = Component.deserialize_file(_engine(metered), path)
    # Wasmtime maps each instance's first memory from the file.
    spawn.INHERITED.update(_descriptors() - before)


def _descriptors() -> set[int]:
    # One of the names was the listing's own.
    return {int(n) for n in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{n}")}


def warm_up(plan: Message) -> None:
    """In a preforked worker. Only the kernel's own code is instantiated before its call."""
    engine, memory_bytes = _engine(False), plan["memory_bytes"] - layout.WORKER_BYTES
    store = _store(engine, memory_bytes, component=False)
    store.set_wasi(
        _wasi({"argv": ["-"], "env": {"A": ""}, "wasm": {"folders": [("/", "/", False)]}})
    )
    with suppress(NotStarted, wasmtime.WasmtimeError):
        _start(engine, store, wasmtime.Module.deserialize(engine, _warm_up_module()))
        origin = dict(plan["assets"]).get(layout.CODE, "")
        if component := _PRELOADED.get((origin, False)):
            _warm_up_python(engine, _store(engine, memory_bytes, component=True), component)
            store = _store(engine, memory_bytes, component=True)
            _WAITING[origin, memory_bytes] = store, wasm_component.entry(engine, store, component)


def _warm_up_python(engine: wasmtime.Engine, store: wasmtime.Store, python: Component) -> None:
    """An instance that is thrown away brings in the pages of code that the real one will run."""

    def leave(code: int) -> NoReturn:
        raise NotStarted

    store.set_wasi(_wasi({"argv": ["-", "-c", "print()"], "env": {}, "wasm": {"folders": []}}))
    wasm_component.connect(None, leave)
    with store, suppress(NotStarted, wasmtime.WasmtimeError, wasmtime.Trap):
        wasm_component.run(store, wasm_component.entry(engine, store, python))


def work(request: Message, fds: list[int], leave: spawn.Leave) -> int:
    """`fds` are a pipe for the verdict, the input, and whatever else the job writes to."""
    job = request["wasm"]
    engine = _engine(job["fuel"] is not None)
    try:
        if job["action"] == "compile":
            return _compile(engine, job["component"], fds[1], fds[2])
        _run(engine, request, leave, *fds[1:])
    except wasmtime.ExitTrap as exit:
        return int(exit.code)
    except wasmtime.Trap as trap:
        out_of_fuel = "all fuel consumed" in trap.message
        verdict = ("OUT_OF_FUEL" if out_of_fuel else "TRAPPED", cause(trap.message))
    except NotStarted as error:
        too_big = "exceeds memory limits" in str(error)
        verdict = ("OUT_OF_MEMORY" if too_big else "NOT_STARTED", str(error))
    except wasmtime.WasmtimeError as error:
        out_of_fuel = "all fuel consumed" in cause(str(error))
        verdict = ("OUT_OF_FUEL" if out_of_fuel else "TRAPPED", cause(str(error)))
    os.write(fds[0], json.dumps(verdict).encode())
    return 1


def _compile(engine: wasmtime.Engine, component: bool, source: int, artifact: int) -> int:
    with open(source, "rb") as file:
        data = file.read()
    try:
        compiled = (Component if component else wasmtime.Module)(engine, data).serialize()
    except wasmtime.WasmtimeError as error:
        kind = "component" if component else "module"
        raise NotStarted(f"not a valid WebAssembly {kind}: {cause(str(error))}") from None
    with open(artifact, "wb") as file:
        file.write(compiled)
    return 0


def _load(kind: type[Code], engine: wasmtime.Engine, path: str | None, artifact: int) -> Code:
    """Mapping costs only the pages that are used, and shares them. A noexec home forbids it."""
    if path:
        with suppress(wasmtime.WasmtimeError):
            return kind.deserialize_file(engine, path)
    with open(artifact, "rb") as file:
        return kind.deserialize(engine, file.read())


def _store(engine: wasmtime.Engine, memory_bytes: int, *, component: bool) -> wasmtime.Store:
    store = wasmtime.Store(engine)
    # The cap is for each memory, so their number is capped too. The sandbox bounds the total.
    store.set_limits(
        memory_size=memory_bytes,
        table_elements=_MAX_TABLE_ELEMENTS,
        **(_COMPONENT_COUNTS if component else _MODULE_COUNTS),
    )
    return store


def _run(
    engine: wasmtime.Engine,
    request: Message,
    leave: spawn.Leave,
    artifact: int,
    extra: int | None = None,
) -> NoReturn:
    """`extra` is the file for the answer to a query, or else the socket for calls of tools.

    It leaves from here, since returning would take the instance apart first.
    """
    job = request["wasm"]
    waiting = _WAITING.get((job["origin"], job["memory_bytes"])) if job["query"] is None else None
    store = (
        waiting[0] if waiting else _store(engine, job["memory_bytes"], component=job["component"])
    )
    if job["fuel"] is not None:
        store.set_fuel(job["fuel"])
    with wasm_component.starting():
        store.set_wasi(_wasi(request))
        if job["component"]:
            # It uses the sandbox's own network, which leads only to granted hosts.
            store.set_wasi_http()
    if not job["component"]:
        _start(engine, store, _load(wasmtime.Module, engine, job["code"], artifact))
        leave(0)
    preloaded = _PRELOADED.get((job["origin"], job["fuel"] is not None))
    component = preloaded or _load(Component, engine, job["code"], artifact)
    if job["query"] is not None and extra is not None:
        wasm_component.answer(engine, store, component, job["query"], extra)
        leave(0)
    wasm_component.connect(extra, leave)
    start = waiting[1] if waiting else wasm_component.entry(engine, store, component)
    leave(wasm_component.run(store, start))


def _start(engine: wasmtime.Engine, store: wasmtime.Store, module: wasmtime.Module) -> None:
    with wasm_component.starting():
        start = _linker(engine).instantiate(store, module).exports(store).get("_start")
    if not isinstance(start, wasmtime.Func):
        raise NotStarted("not a WASI command: it exports no _start")
    start(store)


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
