"""Finds what is in the domains' folders. Nothing outside a folder lists it.

The tool `exec.run` is the function `run` in some folder's `exec_handlers.py`, which is imported at
its first call. If that module has a handle named `Handlers`, its methods stand for the functions.
A tool whose name is a Python builtin may be spelled with a closing underscore, as `list_`.

If a folder has a `startup.py`, its `start(core)` is called as each kernel starts.
If it has a `config.py`, the configuration file may have a table of the folder's name, which that
module's `check(home)` checks.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from oxios._shared.catalog import Rpc
from oxios_server.core.context import Core
from oxios_server.core.gate.table import Handler
from oxios_server.core.home import Home


def handlers(rpcs: Iterable[Rpc]) -> dict[str, Handler]:
    """For each rpc whose service has a module."""
    modules = _modules("*_handlers")
    found = ((rpc, modules.get(f"{rpc.service}_handlers")) for rpc in rpcs)
    return {rpc.name: partial(_handle, module, rpc.name) for rpc, module in found if module}


def start(core: Core) -> None:
    for file in sorted(Path(__file__).parent.glob("*/startup.py")):
        importlib.import_module(_name(file)).start(core)


def modules_named(name: str) -> list[str]:
    return [_name(file) for file in sorted(Path(__file__).parent.glob(f"*/{name}.py"))]


def setting_groups() -> list[str]:
    return [file.parent.name for file in Path(__file__).parent.glob("*/config.py")]


def check_settings(home: Home, groups: Iterable[str]) -> None:
    for group in sorted(set(groups).intersection(setting_groups())):
        importlib.import_module(f"{__package__}.{group}.config").check(home)


@cache
def function(module: str, tool: str) -> Handler:
    found, name = importlib.import_module(module), tool.partition(".")[2]
    handle = getattr(found, "Handlers", None)
    functions = vars(handle or found)
    handler: Handler = functions.get(f"{name}_") or functions[name]
    return (lambda call, request: handler(call.get(handle), request)) if handle else handler


def _handle(module: str, tool: str, *arguments: Any) -> Any:
    return function(module, tool)(*arguments)


def _modules(pattern: str) -> dict[str, str]:
    return {file.stem: _name(file) for file in Path(__file__).parent.glob(f"*/{pattern}.py")}


def _name(file: Path) -> str:
    return f"{__package__}.{file.parent.name}.{file.stem}"
