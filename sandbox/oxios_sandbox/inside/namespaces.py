"""New namespaces, and the little that has to be set up inside them."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import signal
import socket
import struct
from collections.abc import Callable

from oxios_sandbox import linux

# User, mount, pid, network, IPC and UTS.
_FLAGS = 0x10000000 | 0x20000 | 0x20000000 | 0x40000000 | 0x8000000 | 0x4000000
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49
_ANY_SOCKET = (int(socket.AF_INET), int(socket.SOCK_DGRAM), 0)
# Unlike CDLL, PyDLL keeps the interpreter's lock, so the child comes back holding it.
_holding_lock = ctypes.PyDLL(None, use_errno=True)
_BORROWING = 0x100 | 0x4000  # CLONE_VM and CLONE_VFORK
_STACK_BYTES = 1 << 20


def clone() -> int:
    """Like fork, but the child is pid 1 of new namespaces. unshare would cost a second fork."""
    arguments = (linux.NUMBER["clone"], _FLAGS | signal.SIGCHLD, 0, 0, 0, 0)
    return linux.checked(_holding_lock.syscall(*map(ctypes.c_long, arguments)))


class Borrower:
    """Calls a function as pid 1 of new namespaces, in this process's memory, and waits for it."""

    def __init__(self, function: Callable[[], bool]) -> None:
        self._function = function
        self._result: bool | None = None
        self._entry = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._enter)
        self._stack = mmap.mmap(-1, _STACK_BYTES, mmap.MAP_PRIVATE)
        bottom = ctypes.addressof(ctypes.c_char.from_buffer(self._stack))
        self._top = ctypes.c_void_p(bottom + _STACK_BYTES)

    def __call__(self) -> bool:
        self._result = None
        pid = _holding_lock.clone(
            self._entry, self._top, _FLAGS | _BORROWING | signal.SIGCHLD, None
        )
        if pid > 0 and self._result is None:
            # It was killed, or it raised. Either way it may have left this memory in any state.
            os._exit(1)
        os.waitpid(linux.checked(pid), 0)
        return bool(self._result)

    def _enter(self, _: object) -> int:
        self._result = self._function()
        return 0


def map_ids(inside: tuple[int, int], outside: tuple[int, int], proc: int | None = None) -> None:
    """`proc` is a writable /proc, where the one in its usual place is not."""
    for name, text in (
        ("setgroups", b"deny"),
        ("uid_map", b"%d %d 1" % (inside[0], outside[0])),
        ("gid_map", b"%d %d 1" % (inside[1], outside[1])),
    ):
        fd = os.open(f"self/{name}" if proc else f"/proc/self/{name}", os.O_WRONLY, dir_fd=proc)
        os.write(fd, text)
        os.close(fd)


def start_network() -> None:
    socket.sethostname("oxios")
    handle = linux.checked(linux.libc.socket(*_ANY_SOCKET))
    fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
    os.close(handle)


def listen(address: str, port: int) -> int:
    listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    # As bytes, which spares loading the idna codec.
    listener.bind((address.encode(), port))
    listener.listen(128)
    return listener.detach()
