"""Shows a sandbox its memory limit under /sys/fs/cgroup, as a container would.

The JVM, Node and .NET size their heaps by what they find there. A v2 memory cgroup is shown as it
is, read-only. Any other is covered with plain files that hold the limit: the mounts beneath them
are there only because the JVM first looks for them in mountinfo.
"""

from __future__ import annotations

import os

from oxios_sandbox import cgroup, layout, linux
from oxios_sandbox.inside import mounts, root
from oxios_sandbox.inside.mounts import NO_DEV, NO_EXEC, NO_SUID, READ_ONLY

TOP = "/sys/fs/cgroup"
_COVER = f"{layout.PRIVATE}/closed/cgroup"
_NEW_CGROUP_NAMESPACE = 0x2000000
# The JVM ignores cgroup v1 unless all of these are mounted.
_V1 = ("memory", "cpu", "cpuacct", "cpuset")


def show(folders: dict[str, str], groups: cgroup.Groups, memory_bytes: int) -> bool:
    """`folders` are the launcher's cgroups, and `groups` the sandbox's. Call it once the limits
    are set, since a cgroup namespace may not change its own. False if this host allows none."""
    if linux.libc.unshare(_NEW_CGROUP_NAMESPACE):
        return False
    own, version = groups.get("memory", ("", 0))
    if version == 2:
        _mount(own, TOP)
        return True
    if "memory" in folders:
        sources = {f"/{name}": folders[name] for name in _V1 if name in folders}
        limits = ("limit", "soft_limit", "memsw.limit")
        files = {f"memory/memory.{name}_in_bytes": memory_bytes for name in limits}
    else:
        sources = {"": folders[""]} if "" in folders else {}
        files = {"memory.max": memory_bytes, "memory.high": memory_bytes, "memory.swap.max": 0}
    for name, value in files.items():
        root.put(f"{_COVER}/{name}", f"{value}\n")
    inner = {os.path.dirname(folder): folder for folder in cgroup.folders(groups)}
    for below, source in sources.items():
        # It may be covered on the host, or gone since the launcher started.
        if os.path.exists(f"{layout.HOST}{source}/cgroup.procs"):
            _mount(inner.get(source.removesuffix(f"/{cgroup.LEAF}"), source), TOP + below)
            os.makedirs(_COVER + below, exist_ok=True)
    mounts.attach(mounts.copy_of(_COVER, READ_ONLY), TOP, create=True)
    return True


def _mount(folder: str, target: str) -> None:
    mounts.bind_trusted(layout.HOST + folder, target, READ_ONLY | NO_SUID | NO_DEV | NO_EXEC)
