"""Whose memory ran out, when Linux kills a guest that is within its own limit."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache

from oxios_sandbox import cgroup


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


def kills_around_the_kernel() -> int:
    """For sandboxes with no memory cgroup of their own."""
    try:
        return _kernels_counters().oom_kills()
    except OSError:
        return 0


def reached_limit(folder: str, version: int) -> int:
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


def culprit(groups: cgroup.Groups) -> str:
    """Words for the limit outside a sandbox's `groups` that ran out."""
    folder, version = (groups if "memory" in groups else _kernels_group())["memory"]
    for each in cgroup.lineage(folder):
        if limit := reached_limit(each, version):
            name = "the kernel's container" if os.path.ismount(each) else os.path.basename(each)
            return f"{name} ran out of its {limit >> 20} MiB of memory"
    return "the machine ran out of memory"
