"""The range of user and group ids that lets a sandbox with root have real users.

Id 0 is always the kernel's own, so that root's files are the kernel's. The others come from the
range. A process gets them by calling `enter` while the kernel calls `admit`.
"""

from __future__ import annotations

import os
import pwd
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from oxios_sandbox import linux
from oxios_sandbox.errors import SandboxError

# Ids 1 to this. It covers nobody, which is 65534.
COUNT = 65535
REMEDY = "install newuidmap (Debian's uidmap), and give this user a range in /etc/subuid and subgid"
# For a kernel that root runs, if /etc/subuid gives it none: just past what systemd hands out.
_FOR_ROOT = 0x7000_0001
NEW_USER_NAMESPACE = 0x10000000
_SECONDS = 30
_PROBE = (
    f"import ctypes, os; failed = ctypes.CDLL(None).unshare({NEW_USER_NAMESPACE}); "
    "failed or (os.write(0, b'?'), os.read(0, 1))"
)


class IdRange(NamedTuple):
    """The host's ids for user 1 and group 1."""

    uid: int
    gid: int


@cache
def id_range() -> IdRange | None:
    """None on a host that offers only the kernel's own id. It is found by trying."""
    uid, gid = _first_id("/etc/subuid"), _first_id("/etc/subgid")
    if not (uid and gid):
        return None
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-I", "-S", "-c", _PROBE]
        probe = subprocess.Popen(command, stdin=theirs.fileno())
    with probe, ours, suppress(SandboxError):
        admit(probe.pid, ours, IdRange(uid, gid))
        return IdRange(uid, gid)
    return None


def _first_id(path: str) -> int:
    names = {str(os.geteuid())}
    with suppress(KeyError):
        names.add(pwd.getpwuid(os.geteuid()).pw_name)
    with suppress(OSError), open(path, errors="replace") as file:
        for line in file:
            with suppress(ValueError):
                name, start, count = line.split(":")
                if name in names and int(count) >= COUNT:
                    return int(start)
    return 0 if os.geteuid() else _FOR_ROOT


def enter(channel: socket.socket) -> None:
    """Makes this process, which must have one thread, root of a new user namespace."""
    linux.checked(linux.libc.unshare(NEW_USER_NAMESPACE))
    channel.sendall(b"?")
    if channel.recv(1) != b"!":
        raise ConnectionError("the kernel gave no ids")


def admit(pid: int, channel: socket.socket, ids: IdRange | None) -> None:
    """Maps the ids of a child that calls `enter`. With no range, it gets only id 0."""
    try:
        channel.settimeout(_SECONDS)
        if not channel.recv(1):
            raise SandboxError("cannot make a user namespace")
        if not ids:
            _write(pid, "setgroups", "deny")
        for kind, own, first in (
            ("uid", os.geteuid(), ids and ids.uid),
            ("gid", os.getegid(), ids and ids.gid),
        ):
            lines = [f"0 {own} 1", *([f"1 {first} {COUNT}"] if first else [])]
            if first and os.geteuid():
                command = [f"/usr/bin/new{kind}map", str(pid), *" ".join(lines).split()]
                subprocess.run(command, check=True, capture_output=True, timeout=_SECONDS)
            else:
                _write(pid, f"{kind}_map", "\n".join(lines))
        channel.sendall(b"!")
    except (OSError, subprocess.SubprocessError) as error:
        raise SandboxError(f"cannot map a range of ids: {error}", REMEDY) from None
    finally:
        channel.settimeout(None)


def pass_down(pid: int) -> None:
    """In a process that has entered with a range: gives a child's namespace the same ids."""
    for name in ("uid_map", "gid_map"):
        _write(pid, name, f"0 0 1\n1 1 {COUNT}")


def _write(pid: int, name: str, text: str) -> None:
    with open(f"/proc/{pid}/{name}", "wb", buffering=0) as file:
        file.write(text.encode())
