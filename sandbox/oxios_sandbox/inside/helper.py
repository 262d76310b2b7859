"""A helper's own end: confines itself, loads its module, and serves each call in a thread.

A function of that module takes the request and a Caller, and returns the last reply. If
it may take long, it must end once the call is stopped, or the whole helper is killed.
"""

from __future__ import annotations

import fcntl
import importlib
import os
import resource
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from oxios_sandbox import ids, linux, wire
from oxios_sandbox.inside import landlock, mounts, privileges
from oxios_sandbox.wire import Message

_STACK_BYTES = 2 << 20
_NEW_MOUNT_NAMESPACE, _AT_RECURSIVE = 0x20000, 0x8000
# CAP_DAC_READ_SEARCH, and then CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER and CAP_FSETID.
_TO_READ, _TO_WRITE = 0b00100, 0b11011


def main(fd: int) -> None:
    control = socket.socket(fileno=fd)
    if orders := wire.receive_request(control)[0]:
        if orders["as_root"]:
            ids.enter(control)
        _confine(orders)
        threading.stack_size(_STACK_BYTES)
        while (call := wire.receive_request(control))[0]:
            arguments = (
                orders["module"],
                call[0]["function"],
                *(socket.socket(fileno=fd) for fd in call[1]),
            )
            threading.Thread(target=_serve, args=arguments, daemon=True).start()
    os._exit(0)


def _confine(orders: Message) -> None:
    """While there is one thread, since each of these binds only the thread that asks."""
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != orders["parent"]:
        os._exit(0)
    sys.dont_write_bytecode = True
    privileges.lower_limit(resource.RLIMIT_CORE, 0)
    privileges.lower_limit(resource.RLIMIT_DATA, orders["memory_bytes"])
    filters, capabilities = orders["filters"], 0
    if orders["as_root"]:
        writable = [path for path, access in orders["rules"] if access.startswith("write")]
        # Some hosts give a user namespace no power. It then does as it would with none.
        with suppress(PermissionError):
            _freeze_all_but(writable)
            _leave_the_hosts_mounts(orders["folders"])
            filters, capabilities = orders["as_root"], _TO_WRITE if writable else _TO_READ
    rules = landlock.Ruleset(orders["landlock_abi"])
    for fd in orders["folders"]:
        rules.add((landlock.ACCESS["read"], fd))
    for path, access in (*orders["rules"], (f"/proc/{os.getpid()}", "read")):
        # What cannot be opened is not allowed.
        with suppress(OSError):
            rules.allow(path, access)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    privileges.drop_capabilities(but=capabilities)
    rules.enforce()
    for program in filters:
        privileges.load_filter(bytes.fromhex(program))


def _freeze_all_but(writable: list[str]) -> None:
    """Landlock does not guard owners, modes or times. A read-only mount does."""
    linux.checked(linux.libc.unshare(_NEW_MOUNT_NAMESPACE))
    mounts.mount("none", "/", mounts.RECURSIVE | mounts.PRIVATE)
    trees = {path: mounts.copy_of(path, 0) for path in writable if os.path.exists(path)}
    change = struct.pack("QQQQ", mounts.READ_ONLY, 0, 0, 0)
    linux.syscall("mount_setattr", linux.AT_FDCWD, b"/", _AT_RECURSIVE, change, len(change))
    for path, tree in trees.items():
        mounts.attach(tree, path)


def _leave_the_hosts_mounts(folders: list[int]) -> None:
    """A descriptor from before is on a mount that is still writable, and so is /proc/self/exe."""
    for fd in (0, 1, 2, *folders):
        # A sandbox's scratch space has no path here. It leads only to that sandbox's own mounts.
        with suppress(FileNotFoundError):
            flags = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH)
            again = linux.open_exact(os.readlink(f"/proc/self/fd/{fd}"), flags)
            if os.path.samestat(os.fstat(again), os.fstat(fd)):
                os.dup2(again, fd)
            os.close(again)
    os.chdir("/")
    mounts.mount("tmpfs", "/proc", mounts.READ_ONLY)


def _serve(module: str, name: str, channel: socket.socket, running: socket.socket) -> None:
    with running, channel, suppress(OSError):
        request, fds = wire.receive_request(channel)
        if request is None:
            return
        try:
            function: Callable[..., Any] = getattr(importlib.import_module(module), name)
            last = {"returned": function(request, Caller(channel, fds))}
        except Exception as error:
            last = {"raised": _described(error)}
        finally:
            wire.close_all(fds)
        wire.send_reply(channel, last)


def _described(error: Exception) -> Message:
    """Only oxios's own errors keep their words. Another's could quote a secret."""
    if not type(error).__module__.startswith(("oxios.errors", "oxios_sandbox.errors")):
        return {"kind": type(error).__name__}
    facts = {name: getattr(error, name, None) for name in ("remedy", "retry_after")}
    return {"kind": type(error).__name__, "message": getattr(error, "message", str(error)), **facts}


class Caller:
    """The kernel, as one call's function sees it. `fds` came with the request, and end with it."""

    def __init__(self, channel: socket.socket, fds: list[int]) -> None:
        self.channel = channel
        self.fds = fds
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        """As JSON. Raises ConnectionError once the call has been stopped."""
        with self._sending:
            wire.send_reply(self.channel, {"sent": message})

    def receive(self) -> tuple[Message | None, list[int]]:
        """None once the call has been stopped."""
        return wire.receive_request(self.channel)

    def on_stop(self, hook: Callable[[], object]) -> None:
        """Has a thread of its own call `hook` once the call is over, however it ends."""
        watched = self.channel.dup()

        def watch() -> None:
            with watched:
                poll = select.poll()
                poll.register(watched, select.POLLRDHUP)
                poll.poll()
            hook()

        threading.Thread(target=watch, daemon=True).start()
