"""Holds sandboxes to their limits, by cgroup where there is one and otherwise by watching."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Protocol

from oxios_sandbox import cgroup
from oxios_sandbox.init_handle import InitHandle
from oxios_sandbox.process import Cause, Exit, Outcome
from oxios_sandbox.spec import Limits
from oxios_sandbox.watch import Watch, disk_use, host_swap

_TICK_SECONDS = 0.02
# Waking the monitor would slow a short command down, so between commands it stays up a while.
_LINGER_SECONDS = 1
# Given the CPU seconds used so far, says whether the sandbox may go on.
CpuAllowance = Callable[[float], bool]
# As init reports it, and as a shell passes it on.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


class DiskGuard(Protocol):
    """Has a say in each command of a sandbox, since disk is counted across sandboxes."""

    def before_command(self) -> list[str] | None:
        """None, or the granted paths where it may only delete, as it then may in its image."""

    def after_start(self) -> None:
        """For a command that may write, once an order to kill would reach it."""

    def after_command(self, exit: Exit) -> Exit: ...


class Monitor:
    """One thread that checks every live sandbox, and sleeps when there is none.

    Limits cannot be left to the thread that serves a call: a slow reader can block it for ever.
    """

    def __init__(self) -> None:
        self._checks: set[Callable[[], None]] = set()
        self._woken = threading.Event()
        self._idle = self._closed = False
        self._busy_until = 0.0
        threading.Thread(target=self._run, name="oxios-monitor", daemon=True).start()

    def add(self, check: Callable[[], None]) -> None:
        """`check` must not raise."""
        self._checks.add(check)
        self._busy_until = time.monotonic() + _LINGER_SECONDS
        # Read after the check is in, as the thread does the reverse: one of the two sees the other.
        if self._idle:
            self._woken.set()

    def remove(self, check: Callable[[], None]) -> None:
        self._checks.discard(check)

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def _run(self) -> None:
        spent = 0.0
        while not self._closed:
            self._idle = True
            if not (self._checks or time.monotonic() < self._busy_until):
                self._woken.wait()
                self._woken.clear()
            self._idle = False
            # However much there is to look at, most of the time is left for serving calls.
            time.sleep(max(_TICK_SECONDS, 3 * spent))
            start = time.thread_time()
            for check in self._checks.copy():
                check()
            spent = time.thread_time() - start


class Meter:
    """Measures one sandbox. `swap_counted` says whether a memory cgroup covers swap too."""

    def __init__(
        self,
        init: InitHandle,
        limits: Limits,
        allowance: CpuAllowance | None,
        *,
        swap_counted: bool,
    ):
        self._groups = init.groups
        self._counters = init.counters
        self._scratch = "" if init.root else init.scratch
        # With no namespaces: a folder elsewhere that counts as its scratch space too.
        self.shared_tmp = ""
        self._limits = limits
        self._allowance = allowance
        capped = "memory" in self._groups
        self._watch_memory = not capped or (not swap_counted and host_swap()[0] > 0)
        watched = self._watch_memory or len(self._groups) < 3
        self._watch = Watch(init.root, init.pid) if watched else None
        self._earlier_kills = None if capped else _kills_around_the_kernel()
        self._forgotten_kills = 0
        # What init used in setting up, which is not the guest's to pay for.
        self._cpu_offset = self._counters.cpu_seconds()
        self.cpu_seconds = 0.0

    def read_cpu(self, at_least: float = 0) -> float:
        counted = self._counters.cpu_seconds() - self._cpu_offset
        self.cpu_seconds = max(self.cpu_seconds, counted, at_least)
        return self.cpu_seconds

    def out_of_memory(self, code: int | None = None) -> Cause | None:
        """Whether Linux has killed a guest. `code` is how a command ended, if init lived to say."""
        if self._earlier_kills is None:
            if self._counters.oom_kills() <= self._forgotten_kills:
                return None
            if _reached_limit(*self._groups["memory"]):
                return self._over_memory()
        # This count takes in other processes too, so it is no proof by itself.
        elif code not in (None, *_KILLED) or _kills_around_the_kernel() <= self._earlier_kills:
            return None
        own = f"which came before its own limit of {self._limits.memory_bytes >> 20} MiB"
        return Outcome.OUT_OF_MEMORY, f"it was killed when {_culprit(self._groups)}, {own}"

    def forget_kills(self) -> None:
        """So that `out_of_memory` tells only of later ones."""
        self._forgotten_kills = self._counters.oom_kills()
        if self._earlier_kills is not None:
            self._earlier_kills = _kills_around_the_kernel()

    def check(self, thorough: bool) -> Cause | None:
        """Only a thorough check includes the slower parts."""
        limits = self._limits
        if self._watch:
            sample = self._watch.sample(limits.memory_bytes)
            self.read_cpu(sample.cpu_seconds)
            if self._watch_memory and sample.memory_bytes > limits.memory_bytes:
                return self._over_memory()
            if sample.tasks > limits.processes:
                return Outcome.OVER_LIMIT, f"it ran more than {limits.processes} processes"
        used = self.read_cpu()
        if limits.cpu_seconds is not None and used > limits.cpu_seconds:
            return Outcome.OUT_OF_CPU, f"it used its {limits.cpu_seconds:g} s of CPU time"
        if self._allowance and not self._allowance(used):
            return Outcome.OUT_OF_CPU, "the token's CPU budget is spent"
        if not thorough:
            return None
        if (
            sum(map(disk_use, filter(None, (self._scratch, self.shared_tmp))))
            > limits.scratch_bytes
        ):
            return Outcome.OVER_LIMIT, f"it used more than {limits.scratch_bytes} bytes of scratch"
        return self.out_of_memory(code=0)

    def _over_memory(self) -> Cause:
        return (
            Outcome.OUT_OF_MEMORY,
            f"it went over its {self._limits.memory_bytes >> 20} MiB of memory",
        )


@cache
def _kernels_group() -> cgroup.Groups:
    """The nearest cgroup around the kernel that counts memory, whether or not it is ours."""
    folders = cgroup.of_process()
    if "memory" in folders:
        return {"memory": (folders["memory"], 1)}
    for folder in cgroup.lineage(folders.get("", "")):
        if os.path.exists(f"{folder}/memory.events"):
            return {"memory": (folder, 2)}
    return {}


@cache
def _kernels_counters() -> cgroup.Counters:
    return cgroup.Counters(_kernels_group())


def _kills_around_the_kernel() -> int:
    """For sandboxes with no memory cgroup of their own."""
    try:
        return _kernels_counters().oom_kills()
    except OSError:
        return 0


def _reached_limit(folder: str, version: int) -> int:
    """A cgroup's own limit in bytes if its memory has run out, and otherwise 0."""
    with suppress(OSError):
        if version == 2:
            events = cgroup.read(f"{folder}/memory.events.local").split()
            if int(events[events.index("oom") + 1]):
                return int(cgroup.read(f"{folder}/memory.max").replace("max", "0"))
            return 0
        for prefix in (f"{folder}/memory", f"{folder}/memory.memsw"):
            limit = int(cgroup.read(f"{prefix}.limit_in_bytes"))
            # The charge that failed may have been for several pages.
            if int(cgroup.read(f"{prefix}.max_usage_in_bytes")) >= limit - (2 << 20):
                return limit
    return 0


def _culprit(groups: cgroup.Groups) -> str:
    """Words for the limit outside a sandbox's `groups` that ran out."""
    folder, version = (groups if "memory" in groups else _kernels_group())["memory"]
    for each in cgroup.lineage(folder):
        if limit := _reached_limit(each, version):
            name = "the kernel's container" if os.path.ismount(each) else os.path.basename(each)
            return f"{name} ran out of its {limit >> 20} MiB of memory"
    return "the machine ran out of memory"


def heap_variables(limits: Limits, *, cgroup_shown: bool) -> dict[str, str]:
    """Tells runtimes of a memory limit which they would not find by themselves.

    Empty under the default limit, which leaves an ordinary command's environment alone.
    """
    if limits.memory_bytes == Limits.memory_bytes:
        return {}
    # The rest is for code, stacks and whatever else runs in the sandbox.
    heap = max(limits.memory_bytes * 3 // 4 >> 20, 16)
    # Go reads no cgroup for this. Node before 20 reads only v1, and aims too high in a small one.
    found = {"GOMEMLIMIT": f"{heap}MiB", "NODE_OPTIONS": f"--max-old-space-size={heap}"}
    if not cgroup_shown:
        # The last resort, since the JVM announces it on stderr.
        found["JAVA_TOOL_OPTIONS"] = f"-XX:MaxRAM={limits.memory_bytes}"
        found["DOTNET_GCHeapHardLimit"] = hex(heap << 20)
    return found
