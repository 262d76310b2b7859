"""How fast output streams, and whether any of it stays in memory."""

import os
import re
import statistics
import time
from pathlib import Path

from rig import calls
from rig.client import Client, expect
from rig.report import Row, Table


def _peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def stream(kernel, size):
    from oxios.v1.exec_pb2 import RunRequest, StreamRequest

    handle = calls.connect(kernel)

    def carry(size):
        command = RunRequest(argv=["head", "-c", str(size), "/dev/zero"])
        received, start = 0, time.perf_counter()
        for reply in handle.exec.stream([StreamRequest(start=command)]):
            received += len(reply.stdout)
        seconds = time.perf_counter() - start
        calls.check(reply.result)
        expect(received, size)
        return size / seconds / 1e6, _peak_mb(kernel["pid"]) + _peak_mb(os.getpid())

    _, before = carry(size // 64)

    def action():
        speed, peak = carry(size)
        return speed, peak - before

    return action


def measure(kernel, mebibytes, rounds):
    with Client(stream, kernel, mebibytes << 20) as client:
        client.hear()
        speeds, growths = zip(*(client.sample() for _ in range(rounds)), strict=True)
    rows = [
        Row("oxios, speed", statistics.median(speeds), "MB/s"),
        Row("oxios, rise in peak memory", max(growths), "MB"),
    ]
    return Table(f"Streaming {mebibytes} MiB of output", rows)
