"""Finds out what on this host stands in the way of the full tier, and how to lift it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

DOCKER_FLAGS = (
    "--security-opt seccomp=deploy/seccomp.json --security-opt apparmor=unconfined"
    " --security-opt systempaths=unconfined"
)
_KINDS = ("user", "mnt", "pid", "net", "ipc", "uts")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")


def remedies(root: str = "") -> list[str]:
    """One for each obstacle that can be seen. For a host on which the full tier has failed."""
    return list(_obstacles(root)) or [
        "allow user namespaces: a chroot or an outer sandbox can forbid them (see docs/hosts.md)"
    ]


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read().strip()
    return ""


def _obstacles(root: str) -> Iterator[str]:
    def sysctl(name: str) -> str:
        return _read(f"{root}/proc/sys/{name.replace('.', '/')}")

    contained = any(os.path.exists(root + mark) for mark in _CONTAINER_MARKS)
    as_root = "as root on the container's host" if contained else "as root"
    if sysctl(name := "kernel.unprivileged_userns_clone") == "0":
        yield f"{name} is 0: {as_root}, run `sysctl {name}=1`"
    for name in (f"user.max_{kind}_namespaces" for kind in _KINDS):
        if sysctl(name) == "0":
            yield f"{name} is 0: {as_root}, run `sysctl {name}=16384`"
    if sysctl(name := "kernel.apparmor_restrict_unprivileged_userns") == "1":
        yield f"{name} is 1: install the AppArmor profile in docs/hosts.md, which allows userns"
    filtered = re.search(r"^Seccomp:\s*2", _read(f"{root}/proc/self/status"), re.MULTILINE)
    profiled = _read(f"{root}/proc/self/attr/current").endswith("(enforce)")
    covered = re.search(r" /proc/(?!sys/fs/binfmt_misc)\S", _read(f"{root}/proc/self/mountinfo"))
    if contained and (filtered or profiled or covered):
        yield f"start the container with {DOCKER_FLAGS} (docs/containers.md)"
        return
    if filtered:
        yield "lift the seccomp filter that oxios runs under, such as a unit's RestrictNamespaces"
    if profiled:
        yield "allow userns and mount in the AppArmor profile that oxios runs under"
    if covered and not (filtered or profiled):
        yield "uncover /proc: Linux mounts no new one while parts of it have mounts on them"
