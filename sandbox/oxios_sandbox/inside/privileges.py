"""Giving things up, for good."""

from __future__ import annotations

import ctypes
import os
import resource
import struct

from oxios_sandbox import linux

_CAPABILITY_VERSION_3 = 0x20080522
_SET_MODE_FILTER = 1
_KEEP_CAPABILITIES, _AMBIENT, _RAISE = 8, 47, 2
# What root keeps, over its own namespaces alone: CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID
# and NET_BIND_SERVICE. None of them can mount, trace init, or make a device.
OF_ROOT = sum(1 << number for number in (0, 1, 3, 5, 6, 7, 10))
# The second keeps a signal from interrupting a call that is being answered. It needs Linux 5.19.
NEW_LISTENER, WAIT_KILLABLE = 8, 32


def drop_capabilities(but: int = 0, inheritable: int = 0) -> None:
    """With no_new_privs set, no later exec can bring any back."""
    sets = struct.pack("6I", but, but, inheritable, 0, 0, 0)
    linux.syscall("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), sets)


def set_user_keeping_root(uid: int) -> None:
    """In a guest that is root. Nothing could give its capabilities back later, as sudo would."""
    linux.prctl(_KEEP_CAPABILITIES, 1)
    os.setuid(uid)
    drop_capabilities(but=OF_ROOT, inheritable=OF_ROOT)
    for number in range(OF_ROOT.bit_length()):
        if OF_ROOT >> number & 1:
            linux.checked(linux.libc.prctl(_AMBIENT, _RAISE, number, 0, 0))


def load_filter(program: bytes, flags: int = 0) -> int:
    code = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return linux.syscall("seccomp", _SET_MODE_FILTER, flags, header)


def lower_limit(which: int, value: int) -> None:
    hard = resource.getrlimit(which)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(which, (value, value))
