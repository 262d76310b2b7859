"""Most of a short command's time is Python starting and stopping. This trims both."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys
from functools import partial
from types import ModuleType
from typing import Any

# gRPC imports these for its asyncio API, which few commands use.
_DEFERRED = ("asyncio", "grpc.aio")


def _quiet_grpc() -> None:
    """Call it before gRPC is imported. Its own log would mix with a guest's error output."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # The kernel starts its launcher by exec, so gRPC has no fork to prepare for.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def prepare() -> None:
    """For a process of oxios's own, before it has threads."""
    _quiet_grpc()
    # Imports make many objects and no garbage, and at exit there is no point in looking for any.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if "grpc" not in sys.modules:
        _import_grpc()


def _import_grpc() -> None:
    """Only gRPC is left holding the stand-ins, and each loads the real module if it is used."""
    names = [name for name in _DEFERRED if name not in sys.modules]
    for name in names:
        sys.modules[name] = stand_in = ModuleType(name)
        vars(stand_in)["__getattr__"] = partial(_real_attribute, stand_in)
    stand_ins = {name: sys.modules[name] for name in names}
    try:
        importlib.import_module("grpc")
    finally:
        for stand_in in stand_ins.values():
            _withdraw(stand_in)


def _withdraw(stand_in: ModuleType) -> None:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]


def _real_attribute(stand_in: ModuleType, name: str) -> Any:
    _withdraw(stand_in)
    return getattr(importlib.import_module(stand_in.__name__), name)
