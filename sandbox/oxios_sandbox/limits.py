"""Holds one sandbox to its limits, by cgroup where there is one and otherwise by watching."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from oxios_sandbox import cgroup, layout
from oxios_sandbox.masks import Masks
from oxios_sandbox.pool import Shell
from oxios_sandbox.result import Outcome
from oxios_sandbox.spec import Limits
from oxios_sandbox.watch import Watch, disk_use

Breach = tuple[Outcome, str]
# Given the CPU seconds used so far, says whether the sandbox may go on.
CpuAllowance = Callable[[float], bool]
_SLOW_CHECK_SECONDS = 0.25


class Meter:
    def __init__(self, shell: Shell, limits: Limits, masks: Masks, allowance: CpuAllowance | None):
        self._groups = shell.groups
        self._scratch = shell.scratch
        self._limits = limits
        self._masks = masks
        self._allowance = allowance
        self._root = f"/proc/self/fd/{shell.handles[1]}" if len(shell.handles) > 1 else ""
        self._watch = Watch(self._root, shell.pid) if len(self._groups) < 3 else None
        self._next_slow_check = time.monotonic() + _SLOW_CHECK_SECONDS
        # What init used in setting up, which is not the guest's to pay for.
        self.cpu_offset = 0.0
        self.cpu_seconds = 0.0
        # One more process, for init.
        cgroup.limit(self._groups, limits.memory_bytes, limits.processes + 1)

    def read_cpu(self, at_least: float = 0) -> float:
        counted = cgroup.cpu_seconds(self._groups) - self.cpu_offset if "cpu" in self._groups else 0
        self.cpu_seconds = max(self.cpu_seconds, counted, at_least)
        return self.cpu_seconds

    def out_of_memory(self) -> Breach | None:
        killed = "memory" in self._groups and cgroup.oom_kills(self._groups)
        return self._memory_breach() if killed else None

    def check(self, thorough: bool) -> Breach | None:
        """Only a thorough check is sure to include the slower parts."""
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
        if not thorough and time.monotonic() < self._next_slow_check:
            return None
        self._next_slow_check = time.monotonic() + _SLOW_CHECK_SECONDS
        if self._scratch and disk_use(self._scratch) > limits.scratch_bytes:
            return Outcome.OVER_LIMIT, f"it used more than {limits.scratch_bytes} bytes of scratch"
        return self.out_of_memory() or self.lost_mask()

    def lost_mask(self) -> Breach | None:
        """Linux drops a mount when the file under it is replaced from outside the sandbox."""
        if not self._root:
            return None
        covers = [os.lstat(self._root + path) for path in ("/dev/null", layout.EMPTY)]
        for path in (*self._masks.hidden, *self._masks.protected):
            try:
                if path in self._masks.protected:
                    holds = bool(os.statvfs(self._root + path).f_flag & os.ST_RDONLY)
                else:
                    found = os.lstat(self._root + path)
                    holds = any(os.path.samestat(found, cover) for cover in covers)
            except FileNotFoundError:
                holds = path not in self._masks.protected
            except PermissionError:
                continue
            if not holds:
                return Outcome.FAILED, f"{path} was replaced from outside, which unmasked it"
        return None

    def _memory_breach(self) -> Breach:
        return (
            Outcome.OUT_OF_MEMORY,
            f"it went over its {self._limits.memory_bytes >> 20} MiB of memory",
        )
