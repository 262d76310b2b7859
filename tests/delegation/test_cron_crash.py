import os
import subprocess
import sys

import pytest

from harness import Server
from oxios.v1 import cron_pb2 as pb

# A real kernel that dies at one step of firing the job that is next due.
DYING = """
import os, sys
from oxios_server.cli import main
from oxios_server.domains.cron import cron

tick = cron.tick
cron.tick = lambda board, now: tick(board, float(sys.argv[1]))
exec(sys.argv[2])
main(["serve"])
"""
DIE = "lambda *_, **__: os._exit(9)"


@pytest.mark.parametrize(
    ("step", "states", "moved_on"),
    [
        (f"cron.Jobs.swap = {DIE}", [], False),
        (f"cron.Firings.note = {DIE}", ["STOPPED", "MISSED"], True),
        (f"cron.fire = {DIE}", ["STOPPED", "MISSED"], True),
        (f"cron.Claims.delete = {DIE}", ["STOPPED", "MISSED"], True),
    ],
    ids=["before the claim", "after the claim", "before the start", "after the start"],
)
def test_a_crash_as_a_job_fires_is_recorded_once(home, workspace, step, states, moved_on):
    with Server(home) as server:
        boss = server.mint("supervisor", workspace=workspace)
        job = boss.cron.add(expression="@yearly", argv=["sleep", "60"]).job
    # Just after the second time that it is due, so that the first was missed.
    second = job.next_at.ToDatetime().replace(year=job.next_at.ToDatetime().year + 1)
    late = job.next_at.seconds + (second - job.next_at.ToDatetime()).total_seconds() + 5
    env = {**os.environ, "OXIOS_HOME": str(home)}
    died = subprocess.run([sys.executable, "-c", DYING, str(late), step], env=env, timeout=60)
    assert died.returncode == 9
    with Server(home) as server:
        cron = server.owner.cron
        for _ in range(2):
            firings = cron.history(id=job.id).firings
            assert [pb.FiringState.Name(f.state).rpartition("_")[2] for f in firings] == states
        assert (cron.list().jobs[0].next_at != job.next_at) == moved_on
