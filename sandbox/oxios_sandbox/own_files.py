"""A sandbox's own files: its changes to its image, its /tmp and its home. No granted folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from oxios_sandbox import layout
from oxios_sandbox.errors import Unenforceable
from oxios_sandbox.linux import open_exact
from oxios_sandbox.plan import FULL_TIER_REMEDY, Plan
from oxios_sandbox.spec import OwnFiles, Spec

# For the operations that make something: which argument is its path.
_MAKES = {"supply": 1, "write": 1, "cover": 1, "link": 1, "frame": 1, "make": 1}
_MAKES |= {"make a place at": 1, "mount": 2, "overlay": 2}


def own_files(handles: Sequence[int], spec: Spec, plan: Plan, held: ExitStack) -> OwnFiles:
    """`handles` are its init's. The descriptors are closed with `held`."""
    if len(handles) < 4:
        raise Unenforceable("cannot take a snapshot on this host", FULL_TIER_REMEDY)
    folders = {}
    paths = {"tmp": f"{layout.SCRATCH}/tmp", layout.HOME[1:]: f"{layout.SCRATCH}/home"}
    if spec.layers and spec.layers.own:
        paths = {"": f"{spec.layers.own}/upper", **paths}
    elif spec.writable_root:
        paths = {"": f"{layout.SCRATCH}/root", **paths}
    for name, path in paths.items():
        folders[name] = open_exact(path, os.O_PATH, beneath=None if path[0] == "/" else handles[3])
        held.callback(os.close, folders[name])
    # What stands in for the host's own entries.
    system = (*layout.SYSTEM, *layout.OWN, "/etc", "/var", "/home") if spec.writable_root else ()
    return OwnFiles(folders, {**{path.split("/")[1]: None for path in system}, **dict(_made(plan))})


def _made(plan: Plan) -> Iterator[tuple[str, bytes | None]]:
    for operation in plan.operations:
        if (name := operation[0]) in _MAKES:
            path = operation[_MAKES[name]][1:]
            yield path, operation[2].encode("latin-1") if name in ("supply", "write") else None
            while path := os.path.dirname(path):
                yield path, None
