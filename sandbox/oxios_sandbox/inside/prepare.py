"""A new sandbox, from the clone until it takes commands."""

from __future__ import annotations

import os
import resource
import socket
from contextlib import suppress

from oxios_sandbox import cgroup, layout, linux, wire
from oxios_sandbox.inside import cgroup_view, privileges
from oxios_sandbox.inside.init import Init
from oxios_sandbox.inside.standby import Worker
from oxios_sandbox.inside.steps import StepFailed, step
from oxios_sandbox.inside.tiers import Full, LandlockOnly


def become_init(
    control: socket.socket,
    tier: Full | LandlockOnly,
    worker: Worker | None,
    groups: cgroup.Groups,
    launchers_cgroups: dict[str, str],
    scratch: str,
) -> None:
    """Does all that needs no grant, waits for one, and serves until the sandbox ends."""
    try:
        linux.prctl(linux.PR_SET_NAME, b"oxios-init")
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        with step("join a cgroup"):
            cgroup.join(groups)
        # When the whole service runs out of memory, Linux should kill a guest and not the kernel.
        with suppress(OSError):
            cgroup.write("/proc/self/oom_score_adj", 1000)
        # 1, unlike 0, also stops a dump from being piped to the host's crash handler.
        privileges.lower_limit(resource.RLIMIT_CORE, 1)
        pidfd = linux.pidfd_open(os.getpid())
        tier.prepare(scratch)
        # No guest may trace init, or read its memory and descriptors.
        linux.prctl(linux.PR_SET_DUMPABLE, 0)
        plan, _ = wire.next_order(control)
        if plan is None:
            return
        with step("set the limits"):
            memory_bytes = plan["memory_bytes"] + layout.INIT_BYTES
            cgroup.limit(cgroup.seen_from(tier.host, groups), memory_bytes, plan["processes"])
        if isinstance(tier, Full) and not worker:
            with step("show the memory limit"):
                if cgroup_view.show(launchers_cgroups, groups, plan["memory_bytes"]):
                    plan["rules"].append((cgroup_view.TOP, "read"))
        handles = [pidfd, *tier.seal(plan)]
    except StepFailed as failure:
        wire.reply(control, failure.reply)
        return
    Init(control, tier, worker).serve(plan, handles)
