"""Whether latency stays level as a home and a workspace grow.

Each size has its own `oxios serve`, and all are sampled in turns in one run. Ratios are to the
smallest size.
"""

import argparse
from contextlib import ExitStack

from rig import calls, filling, kernels, peers, report, sampling
from rig.client import Client
from rig.options import new_file, positive

_JOBS = {
    "A fresh sandbox": calls.fresh,
    "A fresh sandbox and new token": calls.narrowed,
    "files.read with 8 links": calls.read,
    "Revoking a token": calls.revoke,
    "A page of tokens.tree": calls.tree_page,
    "A page of security.query": calls.query_page,
}


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add, count = parser.add_argument, positive(int)
    add("--rounds", type=count, default=200, help="latency samples; the command line takes fewer")
    add("--records", type=count, default=1_000_000, help="the longest history; 1,000,000")
    add("--steps", type=count, default=3, help="how many tenfold steps lead up to it; 3")
    add("--files", type=count, default=100_000, help="the size of the large workspace; 100,000")
    add("--markdown", type=new_file, metavar="FILE", help="write the table")
    options = parser.parse_args()
    if options.records < 10**options.steps:
        parser.error("--records is too small for that many steps")
    return options


def start(stack, records, files):
    folder = stack.enter_context(kernels.scratch())
    workspace = kernels.make_workspace(folder / "project")
    filling.add_files(workspace, files)
    kernel = stack.enter_context(kernels.serving(folder, workspace))
    with Client(filling.history, kernel, records) as client:
        client.hear()
        client.sample()
    return kernel


def tables(subjects, rounds):
    """`subjects` are by title and size."""
    samples = sampling.latencies(subjects, rounds)
    for title in dict.fromkeys(title for title, _ in subjects):
        own = {size: found for (each, size), found in samples.items() if each == title}
        base = next(iter(own))
        yield report.Table.against(title, "ms", own, base, own)


def measure(options):
    counts = [options.records // 10**step for step in range(options.steps, -1, -1)]
    sizes = {f"{count:,} records, revocations and tokens": (count, 0) for count in counts}
    sizes[f"{counts[0]:,} of each, and {options.files:,} files"] = (counts[0], options.files)
    with ExitStack() as stack:
        running = {name: start(stack, *size) for name, size in sizes.items()}
        called = {(t, s): (job, k) for t, job in _JOBS.items() for s, k in running.items()}
        yield from tables(called, options.rounds)
        started = {
            ("oxios run, embedded", size): (peers.oxios_run, k.workspace, {"OXIOS_HOME": k.home})
            for size, k in running.items()
        }
        if options.rounds >= 10:
            yield from tables(started, options.rounds // 10)


if __name__ == "__main__":
    chosen = parse()
    report.publish(measure(chosen), chosen.markdown)
