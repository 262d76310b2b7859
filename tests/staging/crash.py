"""For each line "ACTION STEP" on stdin, forks a child that is killed before its Nth disk change.

Answers "killed" or "finished". A program of its own, because a test runner has threads.
"""

import os
import signal
import sys
from pathlib import Path

from oxios_sandbox.paths import Files
from oxios_sandbox.staging.stage import stages
from staging.staged import view_of

CHANGES = {"os.rename", "os.link", "os.symlink", "os.mkdir", "os.remove", "os.rmdir", "os.chmod"}


def die_at(step):
    def hook(event, _):
        nonlocal step
        if event in CHANGES and (step := step - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


for line in sys.stdin:
    action, step = line.split()
    if (child := os.fork()) == 0:
        (stage,) = stages(sys.argv[1])
        die_at(int(step))
        if action == "commit":
            stage.commit(Files(view_of(Path(sys.argv[2]))))
        else:
            stage.recover()
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print({0: "finished", -signal.SIGKILL: "killed"}[code], flush=True)
