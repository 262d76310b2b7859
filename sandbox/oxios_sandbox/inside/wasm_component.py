"""Components in the Wasm worker: WASI 0.2 commands, typed exports, and the host's imports."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

import wasmtime
from wasmtime import component as wit

from oxios_sandbox import frames
from oxios_sandbox.inside import wasm_values as values
from oxios_sandbox.inside.spawn import Leave
from oxios_sandbox.wire import Message

_RUN = "wasi:cli/run@0.2.0"
# A worker runs one guest.
_tools: socket.socket | None = None
_leave: Leave = os._exit


class NotStarted(Exception):
    pass


def cause(text: str) -> str:
    """Wasmtime puts the root cause last, after a backtrace."""
    return " ".join(text.rpartition("Caused by:")[2].split())[-500:]


@contextmanager
def starting() -> Iterator[None]:
    try:
        yield
    except wasmtime.ExitTrap:
        raise
    except wasmtime.WasmtimeError as error:
        # For a missing import, the first line is the one that names it.
        first = str(error).partition("\n")[0][:300]
        raise NotStarted(first if "imports" in first else cause(str(error))) from None


def answer(
    engine: wasmtime.Engine,
    store: wasmtime.Store,
    component: wit.Component,
    query: Message,
    file: int,
) -> None:
    with open(file, "w") as opened:
        json.dump(_answer(engine, store, component, query), opened)


def entry(engine: wasmtime.Engine, store: wasmtime.Store, component: wit.Component) -> wit.Func:
    """A command's `run`, in a new instance."""
    if not (start := _function(engine, store, component, (_RUN, "run"))):
        raise NotStarted(f"not a WASI command: it does not export {_RUN}")
    return start


def connect(tools: int | None, leave: Leave) -> None:
    """Gives the guest its socket for calls of tools, and its way to exit."""
    global _tools, _leave
    _tools, _leave = None if tools is None else socket.socket(fileno=tools), leave


def run(store: wasmtime.Store, start: wit.Func) -> int:
    return 0 if start(store) == wit.Variant("ok") else 1


def _function(
    engine: wasmtime.Engine,
    store: wasmtime.Store,
    component: wit.Component,
    route: tuple[str, ...],
) -> wit.Func | None:
    """An export, in a new instance."""
    index = None
    for name in route:
        if (index := component.get_export_index(name, index)) is None:
            return None
    assert index is not None
    with starting():
        return linker(engine).instantiate(store, component).get_func(store, index)


@cache
def linker(engine: wasmtime.Engine) -> wit.Linker:
    imports = wit.Linker(engine)
    imports.add_wasip2()
    imports.add_wasi_http()
    with imports.root() as root:
        with root.add_instance("oxios:host/process@1.0.0") as process:
            process.add_func("exit", _exit)
        with root.add_instance("oxios:host/tools@1.0.0") as tools:
            tools.add_func("call", _call)
    return imports


def _exit(store: object, code: int) -> NoReturn:
    _leave(code)


def _call(store: object, tool: str, arguments: str) -> wit.Variant:
    name, body = tool.encode(), arguments.encode()
    if _tools is None:
        return _refusal("PERMISSION_DENIED", "only an installed program can call tools")
    if len(name) + len(body) > frames.MAX_CALL_BYTES:
        return _refusal("INVALID_REQUEST", f"a call is at most {frames.MAX_CALL_BYTES >> 20} MiB")
    frames.send(_tools, name, body)
    verdict, reply = frames.receive(_tools, 1 << 32)
    return wit.Variant(verdict.decode(), reply.decode())


def _refusal(reason: str, message: str) -> wit.Variant:
    return wit.Variant("err", json.dumps({"reason": reason, "message": message, "remedy": ""}))


def _exports(
    engine: wasmtime.Engine, holder: Any, route: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], wit.FuncType]]:
    for name, export in holder.exports(engine).items():
        if isinstance(kind := export.ty, wit.FuncType):
            yield (*route, name), kind
        elif isinstance(kind, wit.ComponentInstanceType):
            yield from _exports(engine, kind, (*route, name))


def _answer(
    engine: wasmtime.Engine, store: wasmtime.Store, component: wit.Component, query: Message
) -> Message:
    exports = {"#".join(route): (route, kind) for route, kind in _exports(engine, component.type)}
    if not query:
        listed = [{"name": n, "signature": values.signature(k)} for n, (_, k) in exports.items()]
        return {"exports": listed}
    asked = query["function"]
    names = [asked] if asked in exports else [n for n in exports if n.endswith(f"#{asked}")]
    if len(names) != 1:
        known = ", ".join(list(names or exports)[:50]) or "none"
        return {"problem": f"{asked} does not name one function; it could be: {known}"}
    route, kind = exports[names[0]]
    try:
        arguments = values.lower_all(kind, query["arguments"])
    except ValueError as error:
        return {"problem": f"{error}; {asked} is {values.signature(kind)}"}
    if not (function := _function(engine, store, component, route)):
        raise NotStarted(f"it does not export {asked}")
    return {"value": values.lift(kind.result, function(store, *arguments))}
