import pytest

from harness import eventually
from oxios.v1.stubs import ExecStub

# A cast's own /proc covers its mould's. A sandbox with a proxy is never cast.
IS_CAST = '[ -n "$HTTP_PROXY" ] || [ $(/bin/grep -c " /proc " /proc/self/mountinfo) = 2 ]'


@pytest.fixture(params=["forked", "cast"])
def either_way(request, monkeypatch):
    """Runs a test twice: with sandboxes made on demand, and with ones cast from a mould."""
    run = ExecStub.run

    def run_in_a_cast(stub, **fields):
        if not fields.get("sandbox_id"):
            eventually(lambda: run(stub, argv=["/bin/sh", "-c", IS_CAST]).exit_code == 0)
        return run(stub, **fields)

    if request.param == "cast":
        monkeypatch.setattr(ExecStub, "run", run_in_a_cast)
