"""Holds one sandbox to its limits, by cgroup where there is one and otherwise by watching."""

from __future__ import annotations

from collections.abc import Callable

from oxios_sandbox.result import Outcome
from oxios_sandbox.shell import Shell
from oxios_sandbox.spec import Limits
from oxios_sandbox.watch import Watch, disk_use

Breach = tuple[Outcome, str]
# Given the CPU seconds used so far, says whether the sandbox may go on.
CpuAllowance = Callable[[float], bool]


class Meter:
    def __init__(self, shell: Shell, limits: Limits, allowance: CpuAllowance | None):
        self._groups = shell.groups
        self._counters = shell.counters
        self._scratch = shell.scratch
        self._limits = limits
        self._allowance = allowance
        self._watch = Watch(shell.root, shell.pid) if len(self._groups) < 3 else None
        # What init used in setting up, which is not the guest's to pay for.
        self._cpu_offset = self._counters.cpu_seconds()
        self.cpu_seconds = 0.0

    def read_cpu(self, at_least: float = 0) -> float:
        counted = self._counters.cpu_seconds() - self._cpu_offset
        self.cpu_seconds = max(self.cpu_seconds, counted, at_least)
        return self.cpu_seconds

    def out_of_memory(self) -> Breach | None:
        return self._memory_breach() if self._counters.oom_kills() else None

    def check(self, thorough: bool) -> Breach | None:
        """Only a thorough check includes the slower parts."""
        limits = self._limits
        if self._watch:
            sample = self._watch.sample(limits.memory_bytes)
            self.read_cpu(sample.cpu_seconds)
            if "memory" not in self._groups and sample.memory_bytes > limits.memory_bytes:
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
        return self.out_of_memory()

    def _memory_breach(self) -> Breach:
        return (
            Outcome.OUT_OF_MEMORY,
            f"it went over its {self._limits.memory_bytes >> 20} MiB of memory",
        )
