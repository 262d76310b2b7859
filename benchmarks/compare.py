"""oxios beside each peer that is installed, shuffled and interleaved in one run.

oxios is measured whole, against `oxios serve`: client, gRPC, token check, budget, audit, and the
full tier under the default policy, in a workspace that has a .env and a .git.
`make bench-peers` installs the peers from PyPI and npm.
"""

import argparse
from contextlib import contextmanager
from pathlib import Path

from rig import (
    chart,
    flooding,
    idling,
    kernels,
    many_files,
    network,
    report,
    revoking,
    speed,
    streaming,
)
from rig.options import new_file, positive

LATENCY = ("exec", "wasm", "python", "read")
GROUPS = (*LATENCY, "throughput", "flood", "cli", "network", "stream", "revoke", "idle")
GROUPS += ("heavy", "hide", "commit", "requests")


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)} (default: all)")
    add("--rounds", type=positive(int), default=300, help="latency samples; slow rows take fewer")
    add("--seconds", type=positive(float), default=5, help="of a throughput round, and of idling")
    add("--mebibytes", type=positive(int), default=1024, help="how much to stream")
    add("--commands", type=positive(int), default=50, help="how many run when a token is revoked")
    add("--files", type=positive(int), default=100_000, help="to hide a key among")
    add("--staged", type=positive(int), default=3000, help="how many files to commit")
    add("--cache", type=Path, metavar="DIR", help="keep compiled Wasm here between runs")
    add("--markdown", type=new_file, metavar="FILE", help="write the table")
    add("--chart", type=new_file, metavar="FILE", help="write an SVG chart")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no group is named {min(unknown)}; choose from {', '.join(GROUPS)}")
    return options


def measure(options, scratch):
    groups, rounds, seconds = options.groups or GROUPS, options.rounds, options.seconds

    def one_in(share):
        return max(1, rounds // share)

    @contextmanager
    def new_kernel():
        cache = options.cache or scratch
        with kernels.scratch() as folder, kernels.serving(folder, cache=cache) as kernel:
            yield kernel

    if set(groups) & set(LATENCY):
        with new_kernel() as kernel:
            yield from speed.latency(kernel, groups, rounds)
    if "network" in groups:
        with new_kernel() as kernel:
            yield from network.measure(kernel, max(1, options.mebibytes // 10), one_in(10))
    if "flood" in groups:
        with new_kernel() as kernel:
            yield from flooding.floods(kernel, seconds)
    if "hide" in groups:
        with new_kernel() as kernel:
            yield from many_files.hide(kernel, options.files, rounds)
    if "requests" in groups:
        with new_kernel() as kernel:
            yield from network.small_requests(kernel, one_in(10))
    others = {
        "throughput": lambda kernel: speed.throughput(kernel, min(3, rounds), seconds),
        "heavy": lambda kernel: flooding.heavy_calls(kernel, seconds),
        "cli": lambda kernel: speed.command_line(kernel, one_in(10)),
        "stream": lambda kernel: streaming.measure(kernel, options.mebibytes, one_in(100)),
        "revoke": lambda kernel: revoking.measure(kernel, options.commands, one_in(30)),
        "commit": lambda kernel: many_files.commit(kernel, options.staged, one_in(30)),
        "idle": lambda kernel: idling.measure(kernel, groups, one_in(6), seconds),
    }
    for group in filter(groups.__contains__, others):
        with new_kernel() as kernel:
            yield others[group](kernel)


def main():
    options = parse()
    with kernels.scratch() as scratch:
        tables = report.publish(measure(options, scratch), options.markdown)
    if options.chart:
        options.chart.write_text(chart.as_svg(tables))


if __name__ == "__main__":
    main()
