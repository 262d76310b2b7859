"""What a kernel makes its sandboxes from."""

from __future__ import annotations

import os
from contextlib import closing
from dataclasses import dataclass
from typing import Self

from oxios_sandbox.artifacts import Cache
from oxios_sandbox.engine import Engine
from oxios_server.core.context import Core
from oxios_server.runtime.load import LoadMonitor
from oxios_server.runtime.scheduler import Scheduler


@dataclass(frozen=True)
class Runtime:
    core: Core
    engine: Engine
    modules: Cache
    load: LoadMonitor
    scheduler: Scheduler

    @classmethod
    def open(cls, core: Core, engine: Engine | None = None) -> Self:
        return cls(
            core,
            core.on_close.enter_context(closing(engine or Engine())),
            Cache(os.path.realpath(core.home.path / "cache" / "wasm")),
            LoadMonitor(core.home),
            Scheduler(),
        )
