"""Variables that tell runtimes of a memory limit which they would not find by themselves."""

from __future__ import annotations

from oxios_sandbox.spec import Limits


def variables(limits: Limits, *, cgroup_shown: bool) -> dict[str, str]:
    """None under the default limit, which leaves an ordinary command's environment alone."""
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
