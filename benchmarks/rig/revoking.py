"""The time from asking for a revocation until the host has none of the token's commands."""

import os
import select
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from rig import calls
from rig.client import Client, Failed, expect
from rig.report import Row, Table

_PATIENCE_SECONDS = 60


def _await_running(kernel, argv, count):
    """A descriptor for each command, which becomes readable when that process has died."""
    import psutil

    def is_command(process):
        try:
            return process.cmdline() == argv
        except psutil.Error:
            return False

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.1)
        found = list(filter(is_command, psutil.Process(kernel["pid"]).children(recursive=True)))
        if len(found) == count:
            return [os.pidfd_open(process.pid) for process in found]
    raise Failed(f"{len(found)} of {count} commands started")


def _last_death(processes):
    for process in processes:
        if not select.select([process], [], [], _PATIENCE_SECONDS)[0]:
            raise Failed("a command outlived its token")
    return time.perf_counter()


def revoke(kernel, count):
    from oxios import Outcome
    from oxios.v1.exec_pb2 import RunRequest, StreamRequest

    handle, argv = calls.connect(kernel), ["sleep", "100"]

    def action():
        child = handle.narrow(ttl=600)
        runs = [
            child.exec.stream([StreamRequest(start=RunRequest(argv=argv))]) for _ in range(count)
        ]
        processes = _await_running(kernel, argv, count)
        expect(select.select(processes, [], [], 0.2)[0], [])
        with ThreadPoolExecutor(1) as watcher:
            end = watcher.submit(_last_death, processes)
            start = time.perf_counter()
            handle.tokens.revoke(token=child.token)
        for process in processes:
            os.close(process)
        expect({list(run)[-1].result.outcome for run in runs}, {Outcome.OUTCOME_REVOKED})
        return (end.result() - start) * 1000

    return action


def measure(kernel, count, rounds):
    with Client(revoke, kernel, count) as client:
        client.hear()
        times = [client.sample() for _ in range(rounds)]
    rows = [
        Row("oxios, until all are dead", statistics.median(times), "ms"),
        Row(f"oxios, the slowest of {rounds}", max(times), "ms"),
    ]
    return Table(f"Revoking a token with {count} running commands", rows)
