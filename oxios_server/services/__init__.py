"""Handlers. The tool `exec.run` is the function `run` in the module `exec`.

A tool whose name is a Python builtin may be spelled with a closing underscore, as `list_`.
"""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Iterable

from oxios._catalog import Rpc
from oxios_server.gate.table import Handler


def handlers(rpcs: Iterable[Rpc]) -> dict[str, Handler]:
    found = {}
    for rpc in rpcs:
        module, name = f"{__name__}.{rpc.service}", rpc.name.partition(".")[2]
        if rpc.service and importlib.util.find_spec(module):
            functions = vars(importlib.import_module(module))
            if handler := functions.get(f"{name}_") or functions.get(name):
                found[rpc.name] = handler
    return found
