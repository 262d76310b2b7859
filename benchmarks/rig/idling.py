"""What a kernel that has been used costs when idle, with its launchers and its pool."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from rig import calls, sampling
from rig.report import Row, Table


def _tree(pid):
    kernel = psutil.Process(pid)
    return [kernel, *kernel.children(recursive=True)]


def _cpu_seconds(pid):
    """By thread, to the nanosecond, and for the children that each process has reaped."""
    used = {}
    for process in _tree(pid):
        with suppress(OSError, psutil.NoSuchProcess):
            times = process.cpu_times()
            used[process.pid] = times.children_user + times.children_system
            for thread in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
                used[thread] = int(thread.read_text().split()[0]) / 1e9
    return used


def _pss_mb(pid):
    total = 0
    for process in _tree(pid):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def _rest(kernel, after, seconds):
    time.sleep(seconds)
    before = _cpu_seconds(kernel.pid)
    time.sleep(seconds)
    used = sum(now - before.get(key, 0) for key, now in _cpu_seconds(kernel.pid).items())
    cpu = 100 * used / seconds
    yield Row(f"oxios, CPU {after}", cpu, "% of a core")
    try:
        yield Row(f"oxios, PSS {after}", _pss_mb(kernel.pid), "MB")
    except psutil.AccessDenied:
        yield Row(f"oxios, PSS {after}", absence="only root can read a sandbox's memory use")


def measure(kernel, groups, rounds, seconds):
    """The clients have gone by the time of measuring, so they share no pages with the kernel."""
    jobs = (calls.fresh, calls.narrowed, calls.persistent, calls.read)
    sampling.latencies({job: (job, kernel) for job in jobs}, rounds)
    sampling.rates({"burst": (calls.fresh, kernel)}, 1, seconds / 5)
    rows = list(_rest(kernel, "after commands", seconds))
    if jobs := [job for job in (calls.wasm, calls.python) if job.__name__ in groups]:
        sampling.latencies({job: (job, kernel) for job in jobs}, rounds)
        rows += _rest(kernel, "after Wasm too", seconds)
    return Table("An idle kernel, with its pool", rows)
