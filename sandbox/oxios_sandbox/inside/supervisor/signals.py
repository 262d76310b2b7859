"""Signals among the sandbox's own processes.

Before ABI 6, Landlock does not keep signals in. From then on it also keeps them from passing
between two commands of one sandbox.
"""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import struct
from contextlib import suppress
from functools import partial

from oxios_sandbox import linux
from oxios_sandbox.inside.notification import failure
from oxios_sandbox.inside.supervisor.call import Call, Handlers
from oxios_sandbox.inside.supervisor.forms import as_int

_SA_RESTART = 0x10000000


def _kill(scoped: bool, call: Call, target: int, number: int, *_: int) -> int | None:
    target, number = as_int(target), as_int(number)
    # The caller's own number cannot pass to another process while it is in the call.
    if scoped or (target != -1 and abs(target) == call.process):
        call.may_continue = True
        return None
    if target > 0:
        _send(target, number)
        return 0
    result, caller = -errno.ESRCH, call.process
    for pid in [int(name) for name in os.listdir("/proc") if name.isdigit()]:
        with suppress(OSError):
            if pid != caller if target == -1 else os.getpgid(pid) == -target:
                _send(pid, number)
                result = 0
    return result


def _send(pid: int, number: int) -> None:
    # Held first: if the number passes to another process after this, nothing is sent.
    pidfd = linux.pidfd_open(pid)
    try:
        if pid == os.getpid():
            raise failure(errno.EPERM)
        # This needs the right to trace, which Landlock gives init for its own guests alone.
        unused = ctypes.c_uint64()
        linux.syscall("get_robust_list", pid, *[ctypes.addressof(unused)] * 2)
        linux.pidfd_send_signal(pidfd, number)
    finally:
        os.close(pidfd)


def _restarting(call: Call, _: int, action: int, *__: int) -> None:
    """Adds SA_RESTART to a handler of SIGCHLD, in the C library's copy of the request.

    A signal can interrupt the wait for init. In dash, `test -f` would then be false now and again,
    whenever a background job had just ended.
    """
    call.may_continue = True
    fields = call.read(action, 16).ljust(16, b"\0")
    handler, flags = struct.unpack("QQ", fields)
    if handler > signal.SIG_IGN and not flags & _SA_RESTART:
        call.check()
        with suppress(OSError):
            call.write(action + 8, struct.pack("Q", flags | _SA_RESTART))


def _to_itself(call: Call, process: int, *_: int) -> int | None:
    call.may_continue = as_int(process) == call.process
    return None if call.may_continue else -errno.EPERM


def _tkill(call: Call, thread: int, number: int, *_: int) -> int | None:
    call.may_continue = as_int(thread) == call.thread
    if call.may_continue:
        return None
    # Named with its process, it can only be one of the caller's own threads.
    process = call.process
    call.check()
    return linux.syscall("tgkill", process, thread, number)


def handlers(*, scoped: bool) -> Handlers:
    """`scoped` if Landlock alone gives the right answer."""
    to_itself = dict.fromkeys(("tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"), _to_itself)
    kill = partial(_kill, scoped)
    return {"kill": kill, "tkill": _tkill, "rt_sigaction": _restarting, **to_itself}
