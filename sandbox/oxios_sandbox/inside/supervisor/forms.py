"""Older system calls, as the newer ones that can say the same."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from oxios_sandbox.linux import AT_FDCWD as CWD

NO_FOLLOW, REMOVE_FOLDER, FOLLOW, EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_CREATE = os.O_CREAT | os.O_WRONLY | os.O_TRUNC

_FORMS: dict[str, tuple[str, Callable[..., tuple[int, ...]]]] = {
    "open": ("openat", lambda *given: (CWD, *given)),
    "creat": ("openat", lambda path, mode, *_: (CWD, path, _CREATE, mode)),
    "mkdir": ("mkdirat", lambda *given: (CWD, *given)),
    "mknod": ("mknodat", lambda *given: (CWD, *given)),
    "unlink": ("unlinkat", lambda path, *_: (CWD, path, 0)),
    "rmdir": ("unlinkat", lambda path, *_: (CWD, path, REMOVE_FOLDER)),
    "symlink": ("symlinkat", lambda target, path, *_: (target, CWD, path)),
    "link": ("linkat", lambda old, new, *_: (CWD, old, CWD, new, 0)),
    "rename": ("renameat2", lambda old, new, *_: (CWD, old, CWD, new, 0)),
    "renameat": ("renameat2", lambda *given: (*given[:4], 0)),
    "chmod": ("fchmodat2", lambda path, mode, *_: (CWD, path, mode, 0)),
    "fchmod": ("fchmodat2", lambda fd, mode, *_: (fd, 0, mode, EMPTY_PATH)),
    "fchmodat": ("fchmodat2", lambda *given: (*given[:3], 0)),
    "chown": ("fchownat", lambda *given: (CWD, *given[:3], 0)),
    "lchown": ("fchownat", lambda *given: (CWD, *given[:3], NO_FOLLOW)),
    "fchown": ("fchownat", lambda fd, user, group, *_: (fd, 0, user, group, EMPTY_PATH)),
    "stat": ("newfstatat", lambda path, status, *_: (CWD, path, status, 0)),
    "lstat": ("newfstatat", lambda path, status, *_: (CWD, path, status, NO_FOLLOW)),
    "access": ("faccessat2", lambda path, mode, *_: (CWD, path, mode, 0)),
    "faccessat": ("faccessat2", lambda *given: (*given[:3], 0)),
    "readlink": ("readlinkat", lambda *given: (CWD, *given)),
}


def general(name: str, arguments: Sequence[int]) -> tuple[str, Sequence[int]]:
    form = _FORMS.get(name)
    return (form[0], form[1](*arguments)) if form else (name, arguments)


def as_int(register: int) -> int:
    """Linux reads an int from the low half of a register."""
    return (register & 0xFFFFFFFF ^ 0x80000000) - 0x80000000
