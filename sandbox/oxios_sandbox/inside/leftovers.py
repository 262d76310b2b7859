"""Removing the cgroups and scratch folders of sandboxes that have ended.

Their names start with an owner, `oxios-<pid namespace>-<pid>`, so that what a killed kernel and
launcher left behind can be told from what a live one is using.
"""

from __future__ import annotations

import os
from contextlib import suppress

from oxios_sandbox import cgroup


def _prefix() -> str:
    return f"oxios-{os.stat('/proc/self/ns/pid').st_ino}-"


def new_name() -> str:
    return f"{_prefix()}{os.getpid()}-{os.urandom(6).hex()}"


def remove(groups: cgroup.Groups, scratch: str) -> None:
    for folder in cgroup.folders(groups):
        with suppress(OSError):
            os.rmdir(folder)
    if scratch:
        with suppress(OSError):
            remove_tree(scratch)


def sweep(parents: cgroup.Groups, scratch: str) -> None:
    prefix = _prefix()
    for parent in filter(None, (*cgroup.folders(parents), scratch)):
        for name in os.listdir(parent):
            pid = name.removeprefix(prefix).partition("-")[0]
            if name.startswith(prefix) and pid.isdigit() and not os.path.exists(f"/proc/{pid}"):
                with suppress(OSError):
                    (remove_tree if parent == scratch else os.rmdir)(f"{parent}/{name}")


def remove_tree(top: str) -> None:
    """Removes a folder of ours, however deep a guest made it and whatever modes it set."""
    if os.path.islink(top) or os.lstat(top).st_uid != os.geteuid():
        return
    os.chmod(top, 0o700)
    while names := os.listdir(top):
        for path in (f"{top}/{name}" for name in names):
            if os.path.islink(path) or not os.path.isdir(path):
                os.unlink(path)
                continue
            os.chmod(path, 0o700)
            # Lifting the contents up keeps every path short.
            for entry in list(os.scandir(path)):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, 0o700)
                os.rename(entry.path, f"{top}/{os.urandom(8).hex()}")
            os.rmdir(path)
    os.rmdir(top)
