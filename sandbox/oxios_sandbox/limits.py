"""Holds one sandbox to its limits, by cgroup where there is one and otherwise by watching."""

from __future__ import annotations

import signal
from collections.abc import Callable

from oxios_sandbox import oom
from oxios_sandbox.result import Outcome
from oxios_sandbox.shell import Shell
from oxios_sandbox.spec import Limits
from oxios_sandbox.watch import Watch, disk_use, host_swap

Breach = tuple[Outcome, str]
# Given the CPU seconds used so far, says whether the sandbox may go on.
CpuAllowance = Callable[[float], bool]
# As init reports it, and as a shell passes it on.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


class Meter:
    """`swap_counted` says whether a memory cgroup covers swap too."""

    def __init__(
        self, shell: Shell, limits: Limits, allowance: CpuAllowance | None, *, swap_counted: bool
    ):
        self._groups = shell.groups
        self._counters = shell.counters
        self._scratch = shell.scratch
        self._limits = limits
        self._allowance = allowance
        capped = "memory" in self._groups
        self._watch_memory = not capped or (not swap_counted and host_swap()[0] > 0)
        watched = self._watch_memory or len(self._groups) < 3
        self._watch = Watch(shell.root, shell.pid) if watched else None
        self._earlier_kills = None if capped else oom.kills_around_the_kernel()
        # What init used in setting up, which is not the guest's to pay for.
        self._cpu_offset = self._counters.cpu_seconds()
        self.cpu_seconds = 0.0

    def read_cpu(self, at_least: float = 0) -> float:
        counted = self._counters.cpu_seconds() - self._cpu_offset
        self.cpu_seconds = max(self.cpu_seconds, counted, at_least)
        return self.cpu_seconds

    def out_of_memory(self, code: int | None = None) -> Breach | None:
        """Whether Linux has killed a guest. `code` is how a command ended, if init lived to say."""
        if self._earlier_kills is None:
            if not self._counters.oom_kills():
                return None
            if oom.reached_limit(*self._groups["memory"]):
                return self._memory_breach()
        # This count takes in other processes too, so it is no proof by itself.
        elif code not in (None, *_KILLED) or oom.kills_around_the_kernel() <= self._earlier_kills:
            return None
        own = f"which came before its own limit of {self._limits.memory_bytes >> 20} MiB"
        return Outcome.OUT_OF_MEMORY, f"it was killed when {oom.culprit(self._groups)}, {own}"

    def check(self, thorough: bool) -> Breach | None:
        """Only a thorough check includes the slower parts."""
        limits = self._limits
        if self._watch:
            sample = self._watch.sample(limits.memory_bytes)
            self.read_cpu(sample.cpu_seconds)
            if self._watch_memory and sample.memory_bytes > limits.memory_bytes:
                return self._memory_breach()
            if sample.tasks > limits.processes:
                return Outcome.OVER_LIMIT, f"it ran more than {limits.processes} processes"
        used = self.read_cpu()
        if limits.cpu_seconds is not None and used > limits.cpu_seconds:
            return Outcome.OUT_OF_CPU, f"it used its {limits.cpu_seconds:g} s of CPU time"
        if self._allowance and not self._allowance(used):
            return Outcome.OUT_OF_CPU, "the token's CPU budget is spent"
        if not thorough:
            return None
        if self._scratch and disk_use(self._scratch) > limits.scratch_bytes:
            return Outcome.OVER_LIMIT, f"it used more than {limits.scratch_bytes} bytes of scratch"
        return self.out_of_memory(code=0)

    def _memory_breach(self) -> Breach:
        return (
            Outcome.OUT_OF_MEMORY,
            f"it went over its {self._limits.memory_bytes >> 20} MiB of memory",
        )
