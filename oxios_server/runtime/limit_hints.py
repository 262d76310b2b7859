"""Names the flag for the limit that a command ran into."""

from __future__ import annotations

import math
import re
import signal
import time
from collections.abc import Iterator

from oxios._shared.terms import AMOUNTS
from oxios._shared.units import show_size
from oxios_policies.decide import Refusal
from oxios_policies.grant import Grant
from oxios_sandbox.process import Exit, Outcome
from oxios_sandbox.spec import Command

# By term: what the limit kept the command from doing.
_ASKED = {
    "timeout": "run for longer",
    "memory": "use more memory",
    "cpu": "use more CPU time",
    "fuel": "run more instructions",
    "processes": "start more processes or threads",
    "disk": "use more disk",
    "scratch": "write more to /tmp, /dev/shm or the home",
}
_ERRORS = {
    "processes": re.compile(
        r"can(?:no|')t fork|unable to fork|fork: retry|start new thread|create [a-z ]*native thread"
        r"|(?:fork|spawn|thread)[^\n]{0,80}(?:Resource temporarily unavailable|EAGAIN)"
        r"|failed to create new OS thread",
        re.IGNORECASE,
    ),
    # These size their heaps from the limit.
    "memory": re.compile(r"JavaScript heap out of memory|OutOfMemoryError: Java heap space"),
}


def more(term: str, grant: Grant, had: float | None = None) -> Refusal:
    """Suggests twice as much. `had` is for a limit that the request set."""
    field = AMOUNTS[term][1]
    had = grant.limits[field] if had is None else had
    if field.endswith("_bytes"):
        held, wanted = show_size(int(had)), show_size(2 * int(had))
    elif field.endswith("_seconds"):
        held, wanted = f"{had:g} s", str(math.ceil(2 * had))
    else:
        held, wanted = str(int(had)), str(max(2 * int(had), 1))
    whose = "this token's limit" if had == grant.limits.get(field) else f"this run's {field}"
    return Refusal(_ASKED[term], f"{whose} is {held}", f"--{term} {wanted}")


def from_error(line: str, grant: Grant) -> Iterator[Refusal]:
    return (more(term, grant) for term, pattern in _ERRORS.items() if pattern.search(line))


def from_exit(exit: Exit, command: Command, grant: Grant) -> Refusal | None:
    match exit.outcome:
        case Outcome.TIMED_OUT if command.timeout:
            return more("timeout", grant, command.timeout)
        case Outcome.OUT_OF_FUEL if command.fuel:
            return more("fuel", grant, command.fuel)
        # Otherwise a limit outside the sandbox came first.
        case Outcome.OUT_OF_MEMORY if not exit.message.startswith("it was killed when"):
            return more("memory", grant)
        case Outcome.OUT_OF_CPU if "budget" in exit.message:
            return Refusal(_ASKED["cpu"], "the budget covers all runs together", "--max-cpu TIME")
        case Outcome.OUT_OF_CPU if "cpu_seconds" in grant.limits:
            return more("cpu", grant)
        case Outcome.OUT_OF_DISK if "may use" in exit.message:
            return more("disk", grant)
        case Outcome.OVER_LIMIT:
            return more("scratch" if "scratch" in exit.message else "processes", grant)
        case Outcome.EXPIRED if (grant.expires_at or math.inf) <= time.time():
            return Refusal(_ASKED["timeout"], "a command ends with its token", "--ttl TIME")
    if exit.exit_code == 128 + signal.SIGSYS:
        held = "one that makes another architecture's system calls is killed (SIGSYS)"
        return Refusal("run a 32-bit program", f"{held}; use a 64-bit build")
    return None
