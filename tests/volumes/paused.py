"""`oxios`, in which a test can pause the next call of some functions, just after it returns."""

import os
import runpy
import time
from pathlib import Path

from oxios_sandbox.staging import baseline
from oxios_sandbox.staging.commit import Commit
from oxios_sandbox.staging.stage import Stage
from oxios_server.domains.exec import stage_registry
from oxios_server.runtime.disk.guard import DiskGuard, DiskWatch
from oxios_server.runtime.disk.room import Room
from oxios_server.runtime.disk.usage import Usage

FLAGS = Path(os.environ["PAUSES"])


def pausable(kind, name):
    function = getattr(kind, name)

    def call(*arguments, **options):
        result = function(*arguments, **options)
        try:
            (FLAGS / name).rename(paused := FLAGS / f"{name}.paused")
        except FileNotFoundError:
            return result
        while paused.exists():
            time.sleep(0.005)
        return result

    setattr(kind, name, call)


for kind, names in {
    baseline: ["record"],
    Commit: ["_take_out"],
    DiskGuard: ["_set_aside", "before_command"],
    Room: ["keep"],
    Stage: ["digest"],
    stage_registry.StageRegistry: ["forget"],
    Usage: ["settle", "_snapshots"],
}.items():
    for name in names:
        pausable(kind, name)

# As if some call always got there before the watch. So it takes no call's pause either.
DiskWatch._look = lambda _: None
stage_registry.MAX_WAITING = 2

runpy.run_module("oxios_server", run_name="__main__")
