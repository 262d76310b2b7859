"""Runs the jobs of oxios_sandbox.trees: here for a small tree, and otherwise in a helper.

So a large tree takes no time from the kernel's other threads, and a closed one can be entered.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

from oxios_sandbox import trees
from oxios_sandbox.helper import HelperSpec
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.work import Work

T = TypeVar("T")
_SMALL = 1000
_SECONDS = 3600


def run(core: Core, job: Callable[..., T], top: str, *arguments: Any) -> T:
    try:
        return job(top, *arguments, most=_SMALL)
    except (trees.TooLarge, PermissionError):
        above = (os.path.dirname(top),)
    read, write = ((), above) if job is trees.remove else (above, ())
    spec = HelperSpec("disk use", trees.__name__, read, write, as_root=True)
    request = {"job": job.__name__, "arguments": [top, *arguments]}
    result: T = ask(core, spec, request, _SECONDS)
    return result


def ask(core: Core, spec: HelperSpec, request: dict[str, Any], seconds: float) -> Any:
    """What the `serve` of the helper's module returns."""
    from oxios_server.runtime.helpers import HelperPool, Helpers

    # It is no token's work, since one walk may serve many.
    work = Work(core.registry, Caller.stand_in(["disk"], owner=True))
    helpers = Helpers(core.part(HelperPool), work)
    return helpers.ask(spec, "serve", request, seconds=seconds, sharing="kernel")
