"""The plan for a host with no user namespaces, where nothing can be mounted."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

from oxios_policies.patterns import within, within_any
from oxios_sandbox import layout
from oxios_sandbox.errors import Unenforceable
from oxios_sandbox.evidence import Evidence
from oxios_sandbox.masks import outermost
from oxios_sandbox.plan import FULL_TIER_REMEDY, Plan, caches, home_files, survey
from oxios_sandbox.spec import Spec

_PUBLIC_PROC = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime")
_PUBLIC_ETC = ("/etc/passwd", "/etc/group", "/etc/nsswitch.conf")


def without_namespaces(spec: Spec, system: Sequence[str], scratch: str) -> Plan:
    """Landlock can only add access, so whatever needs a mount or a network is refused."""
    if spec.listeners:
        raise _needs_full_tier("grant the network")
    if spec.overlays:
        raise _needs_full_tier("stage changes")
    evidence = Evidence()
    roots, found = survey(spec, system, evidence)
    writable = [path for path in roots if roots[path]]
    if within_any(scratch, roots):
        raise _needs_full_tier(
            f"grant {posixpath.dirname(scratch)}, which holds other sandboxes' files"
        )
    stuck = [p for p in found.hidden if within_any(p, writable) or os.path.isdir(p)]
    if stuck := stuck + list(found.protected):
        flags = " ".join(f"--unmask {path}" for path in stuck[:4])
        raise _needs_full_tier(f"mask {', '.join(stuck[:4])}", f", or give that up with {flags}")
    rules = [(f"{scratch}/{name}", "write") for name in ("home", "tmp")]
    rules += ((path, "device") for path in layout.DEVICES if os.path.exists(path))
    rules += ((path, "write") for path in writable)
    public = (p for p in (*_PUBLIC_PROC, *_PUBLIC_ETC) if os.path.exists(p))
    readable = [
        *(path for path in roots if not roots[path]),
        *system,
        *map(os.path.realpath, public),
    ]
    for path in outermost(readable):
        rules += _around(path, found.hidden)
    rules += ((path, "read") for _, path in spec.assets)
    home = f"{scratch}/home"
    operations: list[tuple[Any, ...]] = list(
        home_files(spec, found, home, caches(spec.view, evidence))
    )
    return Plan(
        operations, rules, found, roots, home, f"{scratch}/tmp", dict(spec.assets), evidence
    )


def _around(path: str, hidden: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Rules to read everything at `path` but the hidden files."""
    if not any(within(mask, path) for mask in hidden):
        yield path, "read"
    elif path not in hidden:
        yield path, "list"
        for entry in os.scandir(path):
            if not entry.is_symlink():
                yield from _around(entry.path, hidden)


def _needs_full_tier(action: str, otherwise: str = "") -> Unenforceable:
    return Unenforceable(
        f"without user namespaces, this host cannot {action}", FULL_TIER_REMEDY + otherwise
    )
