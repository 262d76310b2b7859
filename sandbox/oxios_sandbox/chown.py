"""Changes the owner of what a guest with root gave to another user, for a kernel that is not root.

That takes root of a namespace with the range of ids. It is one small process, which reads nothing
of a guest's, starts at first need, and ends with the kernel.
"""

from __future__ import annotations

import errno
import os
import socket
import subprocess
import sys
import threading
from functools import cache

from oxios_sandbox import ids
from oxios_sandbox.errors import SandboxError

_SERVE = f"""
import ctypes, os, socket
kernel = socket.socket(fileno=0)
if not ctypes.CDLL(None).unshare({ids.NEW_USER_NAMESPACE}):
    kernel.send(b"?"), kernel.recv(1)
    while (call := socket.recv_fds(kernel, 8, 1))[1]:
        try: os.chown(f"/proc/self/fd/{{call[1][0]}}", int(call[0]), -1)
        except OSError as error: kernel.send(bytes([error.errno]))
        else: kernel.send(bytes(1))
        os.close(call[1][0])
"""
_lock = threading.Lock()


def other_user(status: os.stat_result) -> int:
    """A file's owner as a sandbox knows it, if that is what keeps the kernel out. Otherwise 0."""
    if not os.geteuid() or status.st_uid in (0, os.geteuid()) or not (found := ids.id_range()):
        return 0
    user = status.st_uid - found.uid + 1
    return user if 0 < user <= ids.COUNT else 0


def give(fd: int, user: int) -> None:
    """User 0 is the kernel's own. Raises OSError."""
    with _lock:
        try:
            if _server()[0].poll() is not None:
                _server()[1].close()
                _server.cache_clear()
            channel = _server()[1]
        except SandboxError as error:
            raise OSError(errno.EPERM, str(error)) from None
        socket.send_fds(channel, [b"%d" % user], [fd])
        if code := (channel.recv(1) or [errno.EPIPE])[0]:
            raise OSError(code, os.strerror(code))


@cache
def _server() -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _SERVE],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            start_new_session=True,
        )
    try:
        ids.admit(process.pid, ours, ids.id_range())
    except SandboxError:
        with process, ours:
            raise
    return process, ours
