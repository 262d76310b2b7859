"""Asks systemd for a delegated scope, for a launcher that was started from a login session.

Only the launcher moves there. The kernel stays in the session, and so keeps its place in the
shell's jobs, and keeps the user's systemd running after a logout.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import time
from contextlib import suppress

from oxios_sandbox import cgroup
from oxios_sandbox.errors import SandboxError

# Never the user's PATH, which may lead through folders that guests can write.
_PROGRAMS = "/usr/bin:/bin:/run/current-system/sw/bin"
_SYSTEMD, _OBJECT = "org.freedesktop.systemd1", "/org/freedesktop/systemd1"
_SECONDS = 10
# A session, a terminal's tab, or a desktop application. A service must keep its processes.
_SESSION = re.compile(r"(.*/user\.slice/(user-\d+\.slice))/(?:.*/)?(?:.*\.scope|app-.*\.service)")
_LIMITS = ("memory.max", "memory.high", "memory.swap.max", "cpu.max", "cpuset.cpus", "io.max")


def in_session(folder: str) -> bool:
    return bool(_SESSION.fullmatch(folder))


def is_delegated(folder: str) -> bool:
    """Whether the user's systemd says so of a unit's cgroup. Not every version marks those."""
    if not (owner := re.search(r"/user@(\d+)\.service/", folder)):
        return False
    name = os.path.basename(folder)
    unit = re.sub("^[0-9]|[^A-Za-z0-9]", lambda found: f"_{ord(found[0]):02x}", name)
    interface = f"{_SYSTEMD}.{name.rpartition('.')[2].title()}"
    question = ["get-property", _SYSTEMD, f"{_OBJECT}/unit/{unit}", interface, "Delegate"]
    try:
        return _busctl(f"/run/user/{owner[1]}/bus", question) == "b true"
    except SandboxError:
        return False


def enter(pid: int, folder: str) -> str:
    """Moves a child of ours from the session's cgroup `folder` to a new one, which it returns."""
    session = _SESSION.fullmatch(folder)
    assert session
    top, user_slice = session.groups()
    name = f"oxios-{pid}-{os.urandom(4).hex()}.scope"
    properties = [
        ("Description", "s", "oxios sandboxes"),
        ("PIDs", "au", "1", str(pid)),
        ("Delegate", "b", "true"),
        ("CollectMode", "s", "inactive-or-failed"),
    ]
    if uid := os.geteuid():
        bus, common = f"/run/user/{uid}/bus", f"{top}/user@{uid}.service"
    else:
        # Root may be in another user's session, as with sudo.
        bus, common = "/run/dbus/system_bus_socket", top
        properties.append(("Slice", "s", user_slice))
    left = [each for each in cgroup.lineage(folder) if each not in cgroup.lineage(common)]
    _refuse_to_escape(left)
    if tasks := [int(most) for each in left if (most := _limit(each, "pids.max"))]:
        properties.append(("TasksMax", "t", str(min(tasks))))
    call = ["call", _SYSTEMD, _OBJECT, f"{_SYSTEMD}.Manager", "StartTransientUnit"]
    words = [str(len(properties)), *(word for each in properties for word in each)]
    _busctl(bus, [*call, "ssa(sv)a(sa(sv))", name, "fail", *words, "0"])
    deadline = time.monotonic() + _SECONDS
    while not (moved := cgroup.of_process(pid)[""]).endswith(name):
        if time.monotonic() > deadline:
            raise SandboxError(f"systemd did not start a scope within {_SECONDS} s")
        time.sleep(0.001)
    return moved


def _limit(folder: str, name: str) -> str:
    with suppress(FileNotFoundError):
        if not (value := cgroup.read(f"{folder}/{name}").strip()).startswith("max"):
            return value
    return ""


def _refuse_to_escape(folders: list[str]) -> None:
    for folder in folders:
        if limit := next((name for name in _LIMITS if _limit(folder, name)), None):
            raise SandboxError(
                f"{os.path.basename(folder)} sets {limit}, which a new scope would escape",
                "start oxios alone in a unit that has Delegate=yes as well",
            )


def _busctl(bus: str, arguments: list[str]) -> str:
    if not ((busctl := shutil.which("busctl", path=_PROGRAMS)) and os.path.exists(bus)):
        raise SandboxError(
            f"systemd cannot be asked for a scope without busctl and {bus}",
            "install the user's D-Bus (dbus-user-session on Debian), and log in again",
        )
    try:
        done = subprocess.run(
            [busctl, f"--address=unix:path={bus}", *arguments],
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"systemd did not answer at {bus} within {_SECONDS} s") from None
    if done.returncode:
        raise SandboxError(f"systemd gave no scope: {done.stderr.strip()}")
    return done.stdout.strip()
