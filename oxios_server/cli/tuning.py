"""Settings of the whole process, which a kernel inside another program must leave alone."""

from __future__ import annotations

import resource
import sys

from oxios_sandbox import linux

_M_ARENA_MAX = -8
_SWITCH_SECONDS = 0.00025


def tune_process() -> None:
    """For a process that is the kernel's alone, before it has threads."""
    # With an arena for each thread, the buffers of one large transfer stay behind in all of them.
    if mallopt := getattr(linux.libc, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    # A call takes the interpreter's lock back dozens of times. Beside a call that computes, each
    # time would cost Python's usual 5 ms.
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Each running command holds several descriptors.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16_384)), hard))
