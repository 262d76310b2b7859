"""New namespaces, and the little that has to be set up inside them."""

from __future__ import annotations

import ctypes
import fcntl
import os
import signal
import socket
import struct
from contextlib import suppress

from oxios_sandbox import ids, linux, wire

# User, mount, pid, network, IPC and UTS.
_FLAGS = 0x10000000 | 0x20000 | 0x20000000 | 0x40000000 | 0x8000000 | 0x4000000
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49
# Unlike CDLL, PyDLL keeps the interpreter's lock, so the child comes back holding it.
_holding_lock = ctypes.PyDLL(None, use_errno=True)


def clone() -> int:
    """Like fork, but the child is pid 1 of new namespaces. unshare would cost a second fork."""
    arguments = (linux.NUMBER["clone"], _FLAGS | signal.SIGCHLD, 0, 0, 0, 0)
    return linux.checked(_holding_lock.syscall(*map(ctypes.c_long, arguments)))


def clone_with_ids() -> int:
    """Like `clone`, from a process that has a range of ids. The child gets them all."""
    wait, go = os.pipe()
    try:
        if pid := clone():
            try:
                ids.pass_down(pid)
            except OSError:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                raise
    finally:
        # The child goes on once its parent has closed this too.
        os.close(go)
        os.read(wait, 1)
        os.close(wait)
    return pid


def map_ids(inside: tuple[int, int], outside: tuple[int, int]) -> None:
    for name, text in (
        ("setgroups", b"deny"),
        ("uid_map", b"%d %d 1" % (inside[0], outside[0])),
        ("gid_map", b"%d %d 1" % (inside[1], outside[1])),
    ):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text)


def start_network() -> None:
    socket.sethostname("oxios")
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))


def lend_sockets(asker: int) -> None:
    """Unconnected, one of each family. A socket stays in the network where it was made."""
    made = []
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError):
            made.append(socket.socket(family).detach())
    with socket.socket(fileno=asker) as channel, suppress(OSError):
        wire.send_reply(channel, {}, made)
    wire.close_all(made)


def listen(address: str, port: int) -> int:
    listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    # As bytes, which spares loading the idna codec.
    listener.bind((address.encode(), port))
    listener.listen(128)
    return listener.detach()
