"""Goes over each limit, with OXIOS_TOKEN or else a kernel of its own, and prints what happened."""

import json
import os
import tempfile
from pathlib import Path

import oxios

FILL = "import sys, time; held = [b'x' * (1 << 20) for _ in range(%d)]; time.sleep(1)"


def outcome(result):
    return oxios.Outcome.Name(result.outcome).removeprefix("OUTCOME_")


def overstep(kernel):
    def fill(megabytes):
        argv = ["/usr/bin/python3", "-ISc", FILL % megabytes]
        return kernel.narrow(memory="64M").exec.run(argv=argv)

    def fork(most):
        argv = ["sh", "-c", "for n in $(seq 12); do sleep 60 & done"]
        return kernel.narrow(processes=most).exec.run(argv=argv).exit_code

    over = fill(200)
    spin = kernel.narrow(cpu=0.5).exec.run(argv=["sh", "-c", "while :; do :; done"])
    shown = kernel.narrow(memory="64M").exec.run(shell="cd /sys/fs/cgroup; cat memory.swap.max")
    return {
        "by": [over.isolation.memory, over.isolation.processes],
        "memory": [outcome(fill(20)), outcome(over), over.message],
        "swap": shown.stdout.decode().strip(),
        "forks": [fork(20) == 0, fork(6) == 0],
        "cpu": outcome(spin),
    }


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    before = Path("/proc/self/cgroup").read_text()
    with oxios.connect() if "OXIOS_TOKEN" in os.environ else oxios.local() as handle:
        report = overstep(handle)
    print(json.dumps({**report, "moved": Path("/proc/self/cgroup").read_text() != before}))
