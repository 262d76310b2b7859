"""Two nodes on a PostgreSQL server of their own, beside one kernel on SQLite, in one run.

It shows what a call costs on each, and how long a revocation takes to end work on another node.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

# This file has the name of the tests' package, so its own folder leaves the path.
sys.path.pop(0)
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import Server, Sleeper, eventually
from nodes.rig import Postgres, node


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


MEASURES = {
    "files.read": (lambda here, there: timed(here.files.read, path="note"), 10),
    "exec.run of true": (lambda here, there: timed(here.exec.run, argv=["true"]), 5),
    "revoke, 1 command": (revocation(1), 2),
    "revoke, 50 commands": (revocation(50), 0.5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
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
            samples, count = {setup: [] for setup in setups}, max(1, int(rounds * share))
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
