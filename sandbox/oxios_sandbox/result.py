"""How a command ended, and what confined it."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Outcome(enum.Enum):
    """Each has the exit code that stands for it, where the guest gave none."""

    EXITED = ("exited", 0)
    SIGNALLED = ("signalled", 128)
    NOT_STARTED = ("not started", 126)
    TIMED_OUT = ("timed out", 124)
    OUT_OF_MEMORY = ("out of memory", 137)
    OUT_OF_CPU = ("out of CPU time", 152)
    OUT_OF_FUEL = ("out of fuel", 152)
    OVER_LIMIT = ("over a limit", 137)
    TRAPPED = ("trapped", 134)
    REVOKED = ("revoked", 125)
    EXPIRED = ("expired", 125)
    CANCELLED = ("cancelled", 125)
    FAILED = ("failed", 125)

    @property
    def exit_code(self) -> int:
        return self.value[1]


@dataclass(frozen=True)
class Isolation:
    tier: str
    engine: str
    landlock_abi: int
    memory: str
    processes: str


@dataclass(frozen=True)
class Exit:
    outcome: Outcome
    exit_code: int
    message: str = ""
    signal: int = 0
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    # What was undone after it, in words.
    undone: tuple[str, ...] = ()
    # What it did that cannot be prevented, and that the user should know.
    warnings: tuple[str, ...] = ()
