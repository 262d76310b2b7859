"""The system calls that Python does not wrap. Each raises OSError."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

MACHINE = os.uname().machine
# Calls added since Linux 5.1 have one number on every architecture; these are older.
_OLD_NUMBERS = {
    "x86_64": {
        "clone": 56,
        "pivot_root": 155,
        "capset": 126,
        "seccomp": 317,
        "memfd_create": 319,
        "ptrace": 101,
        "tgkill": 234,
        "get_robust_list": 274,
        "renameat2": 316,
    },
    "aarch64": {
        "clone": 220,
        "pivot_root": 41,
        "capset": 91,
        "seccomp": 277,
        "memfd_create": 279,
        "ptrace": 117,
        "tgkill": 131,
        "get_robust_list": 100,
        "renameat2": 276,
    },
}
SUPPORTED = MACHINE in _OLD_NUMBERS
NUMBER = {
    "pidfd_send_signal": 424,
    "open_tree": 428,
    "move_mount": 429,
    "pidfd_open": 434,
    "close_range": 436,
    "openat2": 437,
    "mount_setattr": 442,
    "quotactl_fd": 443,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    **_OLD_NUMBERS.get(MACHINE, {}),
}

AT_FDCWD = -100
MFD_CLOEXEC = 1
RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_BENEATH = 0x08

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
# A pointer is as wide as a register, and ctypes makes one from a number, bytes or None.
libc.syscall.argtypes = (ctypes.c_void_p,) * 6
libc.prctl.argtypes = (ctypes.c_void_p,) * 5


def checked(result: int, path: str | None = None) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), path)
    return result


def syscall(name: str, *args: object, path: str | None = None) -> int:
    return checked(libc.syscall(NUMBER[name], *args, *[None] * (5 - len(args))), path)


def prctl(option: int, value: int | bytes) -> None:
    checked(libc.prctl(option, value, 0, 0, 0))


# Python has these three only if it was built against recent headers. conda-forge's is not.
def memfd_create(name: str) -> int:
    return syscall("memfd_create", name.encode(), MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return syscall("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    syscall("pidfd_send_signal", pidfd, number, None, 0)


def closerange(start: int, stop: int) -> None:
    """On such a Python, os.closerange tries each number in turn, which takes minutes."""
    syscall("close_range", start, stop - 1, 0)


# Set in a fork that runs the file tools as a guest. It has no openat2, and needs none: a swapped
# link leads only to what the sandbox allows anyway.
as_guest = False


def open_exact(path: str, flags: int, *, beneath: int | None = None, mode: int = 0) -> int:
    """Opens exactly `path`: a symbolic link anywhere in it is ELOOP.

    So a decision about the text of a path holds for the file that gets opened, whatever is
    swapped meanwhile. With `beneath`, the path is relative and cannot leave that folder.
    """
    if "\0" in path:
        # Linux would read only what comes before it.
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), path)
    if as_guest:
        return os.open(path, flags | os.O_NOFOLLOW, mode, dir_fd=beneath)
    resolve = RESOLVE_NO_SYMLINKS | RESOLVE_NO_MAGICLINKS
    if beneath is not None:
        resolve |= RESOLVE_BENEATH
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, mode, resolve)
    start = AT_FDCWD if beneath is None else beneath
    return syscall("openat2", start, os.fsencode(path), how, len(how), path=path)
