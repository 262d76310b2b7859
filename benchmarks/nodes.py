"""Two nodes on a PostgreSQL server of their own, beside one kernel on SQLite, in one run.

It shows what a call costs on each, and how long a revocation takes to end work on another node.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

# This file has the name of the tests' package, so its own folder leaves the path.
sys.path.pop(0)
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import Server, Sleeper, eventually
from nodes.rig import Postgres, node

# 100 threads for each address, which go on when they are refused.
FLOOD = """
import os, sys, threading, oxios
token, done = sys.stdin.readline().strip(), threading.Semaphore(0)
def repeat(handle):
    while True:
        try:
            handle.exec.run(argv=["true"])
            done.release()
        except oxios.OxiosError:
            pass
for handle in [oxios.connect(address, token) for address in sys.argv[1:]] * 100:
    threading.Thread(target=repeat, args=(handle,), daemon=True).start()
if all(done.acquire(timeout=60) for _ in range(100)):
    print(flush=True)
    sys.stdin.read()
os._exit(0)
"""


def timed(action, **arguments):
    start = time.perf_counter()
    action(**arguments)
    return (time.perf_counter() - start) * 1000


def revocation(commands):
    def measure(here, there):
        doomed, sleeper = there.narrow(), Sleeper()
        for _ in range(commands):
            doomed.processes.start(argv=sleeper.argv)
        eventually(lambda: sleeper.count() == commands)
        took = timed(here.tokens.revoke, token=doomed.token)
        if sleeper.count():
            raise SystemExit("a command outlived its revocation")
        return took

    return measure


def flooded(of_the_flood):
    """Both nodes are flooded. The time is until the revocation has returned from them all."""

    def measure(here, there):
        flooder, sleeper = there.narrow(), Sleeper()
        doomed = flooder if of_the_flood else there.narrow()
        doomed.processes.start(argv=sleeper.argv)
        with flood(flooder.token, [here.address, there.address]):
            took = timed(here.tokens.revoke, token=doomed.token)
            if sleeper.count():
                raise SystemExit("a command outlived its revocation")
        return took

    return measure


@contextmanager
def flood(token, addresses):
    command = [sys.executable, "-c", FLOOD, *addresses]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as flooder:
        print(token.reveal(), file=flooder.stdin, flush=True)
        if not flooder.stdout.readline():
            raise SystemExit("the flood did not start")
        yield
    # The kernels finish with what it left.
    time.sleep(1)


MEASURES = {
    "files.read": (lambda here, there: timed(here.files.read, path="note"), 10),
    "exec.run of true": (lambda here, there: timed(here.exec.run, argv=["true"]), 5),
    "revoke, 1 command": (revocation(1), 2),
    "revoke, 50 commands": (revocation(50), 0.5),
    "revoke, beside a flood": (flooded(of_the_flood=False), 0.25),
    "revoke the flood": (flooded(of_the_flood=True), 0.25),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows with this in the name")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="oxios-")))
        (workspace := folder / "work").mkdir()
        (workspace / "note").write_text("text")
        url = stack.enter_context(Postgres(durable=True)).database()
        alone = stack.enter_context(Server(folder / "alone")).mint(workspace=workspace)
        first = stack.enter_context(node(folder / "a", url, lease="10s"))
        second = stack.enter_context(node(folder / "b", url, like=first.home, lease="10s"))
        here = first.mint(workspace=workspace)
        setups = {"one": (alone, alone), "two": (here, second.owner.with_token(here.token))}

        print("| ms | One kernel, SQLite | Two nodes | Slowest of those | Ratio | Samples |")
        print("|---|---|---|---|---|---|")
        for name, (measure, share) in MEASURES.items():
            if options.only not in name:
                continue
            samples, count = {setup: [] for setup in setups}, max(1, int(options.rounds * share))
            for _ in range(count + 1):
                for setup in random.sample([*setups], 2):
                    time.sleep(0.015)
                    samples[setup].append(measure(*setups[setup]))
            # The first round warms up.
            one, two = (statistics.median(each[1:]) for each in samples.values())
            slowest = max(samples["two"][1:])
            print(f"| {name} | {one:.1f} | {two:.1f} | {slowest:.0f} | {two / one:.1f} | {count} |")


if __name__ == "__main__":
    main()
