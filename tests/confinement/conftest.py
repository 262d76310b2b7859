import time

import pytest

from harness import eventually
from oxios.v1.stubs import ExecStub

# Sealing writes this file.
SEALED_BEFORE = "[ $(/bin/date -r /oxios/home/.config/git/config +%s%N) -lt {} ]"


@pytest.fixture(params=["on_demand", "ahead"])
def either_way(request, monkeypatch):
    """Runs a test twice: with sandboxes sealed at the call, and with ones sealed ahead of it."""
    run = ExecStub.run

    def gets_one_sealed_ahead(stub):
        before = time.time_ns()
        # A file's time can lag the clock by a tick.
        time.sleep(0.015)
        return run(stub, argv=["/bin/sh", "-c", SEALED_BEFORE.format(before)]).exit_code == 0

    def run_ahead(stub, **fields):
        if not fields.get("sandbox_id"):
            eventually(lambda: gets_one_sealed_ahead(stub))
        return run(stub, **fields)

    if request.param == "ahead":
        monkeypatch.setattr(ExecStub, "run", run_ahead)
