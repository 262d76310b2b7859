"""Finds the cgroup beneath which each sandbox gets its own.

In cgroup v2, a group that passes the memory controller on may hold no process. So where the
kernel's group is delegated to it, its processes move into a leaf beneath it. In a login session,
each launcher gets a scope from systemd and does the same there. No other cgroup is changed.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from oxios_sandbox import cgroup, scope
from oxios_sandbox.errors import SandboxError

# With `cpu`, sandboxes share the processors evenly, however many threads each has.
_CONTROLLERS = ("memory", "pids", "cpu")
_ATTEMPTS = 10
_REMEDY = "give its unit Delegate=yes, or its container a writable cgroup"
_V1_REMEDY = "run it as root or boot with cgroup v2; a container needs a writable cgroup"


class Placement:
    """With no arguments, it gives no cgroups. `session` is the login session's cgroup."""

    def __init__(
        self,
        groups: cgroup.Groups | None = None,
        shortfall: SandboxError | None = None,
        session: str = "",
    ) -> None:
        self.groups = groups or {}
        # Why there is no memory cgroup, if there is none.
        self.shortfall = shortfall
        self.session = session

    def place(self, launcher: int) -> cgroup.Groups:
        """The groups for a new launcher. The first one settles what every later one must get."""
        if self.session:
            try:
                folder = scope.enter(launcher, self.session)
                _pass_controllers_on(folder)
            except (SandboxError, OSError) as error:
                if "memory" in self.groups:
                    raise SandboxError(
                        f"cannot get a cgroup for new sandboxes: {error}", "restart the kernel"
                    ) from None
                self.session, self.shortfall = "", _explained(error)
            else:
                self.groups, self.shortfall = cgroup.usable({"": folder}), None
        return self.groups


def find() -> Placement:
    if "memory" in (groups := cgroup.own()):
        return Placement(groups)
    folders = cgroup.of_process()
    if "memory" in folders or "" not in folders:
        return Placement(groups, SandboxError("the kernel has no writable cgroup", _V1_REMEDY))
    folder = folders[""].removesuffix(f"/{cgroup.LEAF}")
    try:
        _check_delegated(folder)
        _check_alone(folder)
        _pass_controllers_on(folder)
    except (SandboxError, OSError) as error:
        return Placement(groups, _explained(error), folder if scope.in_session(folder) else "")
    return Placement(cgroup.own())


def _explained(error: SandboxError | OSError) -> SandboxError:
    return error if isinstance(error, SandboxError) else SandboxError(f"cgroup v2: {error}")


def _check_delegated(folder: str) -> None:
    # Only the machine's root has no such file. A container's root has.
    if not os.path.exists(f"{folder}/cgroup.type"):
        raise SandboxError("the machine's root cgroup passes no memory controller on", _REMEDY)
    if not os.access(folder, os.W_OK):
        raise SandboxError(f"the kernel's cgroup, {folder}, is not writable", _REMEDY)
    # Root can write every unit's cgroup, and a user each of their own systemd's.
    if not folder.endswith((".service", ".scope")):
        return
    # systemd before 251 leaves no mark that a user can read, but it hands the folder over.
    if not os.access(os.path.dirname(folder), os.W_OK):
        return
    for mark in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            if os.getxattr(folder, mark) == b"1":
                return
    if not scope.is_delegated(folder):
        raise SandboxError(f"{os.path.basename(folder)} is not delegated", _REMEDY)


def _members(folder: str) -> list[int]:
    with open(f"{folder}/cgroup.procs") as listing:
        return [int(pid) for pid in listing]


def _ancestry(pid: int) -> list[int]:
    """The process and those that started it. Empty if it has ended."""
    found = []
    with suppress(FileNotFoundError, ProcessLookupError):
        while pid:
            with open(f"/proc/{pid}/stat", "rb") as status:
                found.append(pid)
                pid = int(status.read().rpartition(b")")[2].split()[1])
    return found


def _check_alone(folder: str) -> None:
    """What started the kernel counts as part of it, and so does the rest of its container."""
    if 1 in (members := _members(folder)):
        return
    ours = _ancestry(os.getpid())
    for pid in members:
        # One in another pid namespace is listed as 0.
        theirs = _ancestry(pid) if pid else [0]
        if theirs and pid not in ours and ours[0] not in theirs:
            raise SandboxError(
                f"the kernel shares {os.path.basename(folder)} with process {pid}",
                "start oxios in a unit of its own, with Delegate=yes",
            )


def _pass_controllers_on(folder: str) -> None:
    offered = cgroup.read(f"{folder}/cgroup.controllers").split()
    if "memory" not in offered:
        raise SandboxError(
            f"{os.path.basename(folder)} has not been given the memory controller",
            "add memory to Delegate= in its unit, or in user@.service",
        )
    os.makedirs(leaf := f"{folder}/{cgroup.LEAF}", exist_ok=True)
    # A process can fork while it is being moved.
    for attempts_left in reversed(range(_ATTEMPTS)):
        for pid in _members(folder):
            with suppress(ProcessLookupError):
                cgroup.write(f"{leaf}/cgroup.procs", pid)
        try:
            wanted = (f"+{name}" for name in _CONTROLLERS if name in offered)
            cgroup.write(f"{folder}/cgroup.subtree_control", " ".join(wanted))
            return
        except OSError as error:
            if error.errno != errno.EBUSY or not attempts_left:
                raise
