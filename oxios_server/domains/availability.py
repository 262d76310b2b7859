"""Which tools cannot work on this host, and why.

A folder's `needs.py` has `NEEDS`: patterns of tools' names, each with a check of what those tools
need. A check raises the error that every call would end in. It makes no connection.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from oxios._shared.token import redact
from oxios.errors import OxiosError
from oxios_sandbox.errors import SandboxError
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains import loading

Needs = dict[tuple[str, ...], Callable[[Core, Call], object]]


@dataclass(frozen=True)
class Availability:
    _core: Core
    _call: Call

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core, call)

    def obstacles(self, tools: Collection[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for module in loading.modules_named("needs"):
            needs: Needs = importlib.import_module(module).NEEDS
            for patterns, check in needs.items():
                meant = [tool for tool in tools if any(fnmatchcase(tool, p) for p in patterns)]
                try:
                    if meant:
                        check(self._core, self._call)
                except (OxiosError, SandboxError) as error:
                    found = dict.fromkeys(meant, redact(str(error))) | found
        return found
