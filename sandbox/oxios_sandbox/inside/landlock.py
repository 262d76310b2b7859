"""Landlock: everything that this ABI can restrict is denied, except by the rules added."""

from __future__ import annotations

import os
import stat
import struct
from functools import cache

from oxios_sandbox import linux

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_BLOCK = 1 << 11
_MAKE_DEVICES = 1 << 6 | _MAKE_BLOCK
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
# The ABI that brought each right after the first thirteen.
_ADDED = {2: 1 << 13, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: _RESOLVE_UNIX}
_SCOPE_SOCKETS_AND_SIGNALS = 3
# Writing a file, making an entry of any kind, and moving one.
_GROWING = _WRITE_FILE | (1 << 14) - (1 << 6)

ACCESS = {
    "list": _READ_DIR,
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "read, if it is still there": _EXECUTE | _READ_FILE | _READ_DIR,
    "device": _READ_FILE | _WRITE_FILE | _READ_DIR | _TRUNCATE | _IOCTL_DEV,
    "write": ~(_MAKE_DEVICES | _IOCTL_DEV),
    # A whiteout is a character device. To make any other takes a capability on the host.
    "write, with whiteouts": ~(_MAKE_BLOCK | _IOCTL_DEV),
    # Sockets that the sandbox itself listens on need no right.
    "write, but reach no socket": ~(_MAKE_DEVICES | _IOCTL_DEV | _RESOLVE_UNIX),
    "read and write files": _READ_FILE | _WRITE_FILE | _READ_DIR,
    "read, write and truncate files": _READ_FILE | _WRITE_FILE | _READ_DIR | _TRUNCATE,
}


def abi() -> int:
    """0 where there is no Landlock."""
    try:
        return linux.syscall("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


@cache
def _handled(version: int) -> int:
    return (1 << 13) - 1 | sum(right for since, right in _ADDED.items() if version >= since)


def rule(version: int, path: str, access: str) -> tuple[int, int]:
    """The rights, and a descriptor of the file, which is the caller's to close."""
    fd = linux.open_exact(path, os.O_PATH)
    rights = ACCESS[access] & _handled(version)
    return rights if stat.S_ISDIR(os.fstat(fd).st_mode) else rights & _ON_FILES, fd


def forbid_growth(but: list[str]) -> None:
    """Outside these paths, this thread can still read and delete, and can write or make nothing."""
    rights = _GROWING & _handled(abi())
    ruleset = linux.syscall("landlock_create_ruleset", struct.pack("Q", rights), 8, 0)
    try:
        for path in but:
            if os.path.exists(path) and os.path.realpath(path) == path:
                fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                allowed = rights if os.path.isdir(path) else _WRITE_FILE
                linux.syscall("landlock_add_rule", ruleset, 1, struct.pack("=Qi", allowed, fd), 0)
                os.close(fd)
        linux.syscall("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)


class Ruleset:
    def __init__(self, version: int) -> None:
        self._version = version
        attributes = struct.pack(
            "QQQ", _handled(version), 0, _SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0
        )
        self._fd = linux.syscall("landlock_create_ruleset", attributes, len(attributes), 0)

    def add(self, made: tuple[int, int]) -> None:
        linux.syscall("landlock_add_rule", self._fd, 1, struct.pack("=Qi", *made), 0)

    def allow(self, path: str, access: str) -> None:
        made = rule(self._version, path, access)
        try:
            self.add(made)
        finally:
            os.close(made[1])

    def enforce(self) -> None:
        linux.syscall("landlock_restrict_self", self._fd, 0)
        self.close()

    def close(self) -> None:
        os.close(self._fd)
