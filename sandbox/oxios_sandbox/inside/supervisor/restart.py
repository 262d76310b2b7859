"""Makes a guest repeat its call with another path.

No process can change another's working folder, or start a program in it. So init stops the caller
with ptrace, puts the path on its stack, and lets go. The repeated call is the guest's own, and is
decided like any other.
"""

from __future__ import annotations

import ctypes
import os
import struct
import time
from collections.abc import Sequence
from contextlib import suppress

from oxios_sandbox import linux
from oxios_sandbox.inside.notification import Declined
from oxios_sandbox.inside.supervisor.call import Call

_DETACH, _GET_REGISTERS, _SET_REGISTERS, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4205, 0x4206, 0x4207
_GENERAL = 1
_RESTART = 513
# Of any thread. It is left to be waited for, in case the event is its death.
_ANY_EVENT = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | 0x40000000
_PAUSE_SECONDS = 0.00005
# Code may keep data in this many bytes below the stack pointer.
_RED_ZONE = 128
# Where the call's number, its first two arguments and the stack pointer are among the registers.
_NUMBER, _FIRST, _SECOND, _STACK = (15, 14, 13, 19) if linux.MACHINE == "x86_64" else (8, 0, 1, 31)


def _ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    linux.syscall("ptrace", request, thread, address, data)


def with_path(call: Call, path: str, words: Sequence[str] = (), rest: Sequence[int] = ()) -> None:
    """`words`, and then the strings that `rest` points to, become the arguments of an execve."""
    try:
        _ptrace(_SEIZE, call.thread)
    except OSError:
        # Something else traces it, or this host forbids tracing.
        raise Declined from None
    _ptrace(_INTERRUPT, call.thread)
    with suppress(FileNotFoundError):
        call.finish(-_RESTART)
    while not (event := os.waitid(os.P_PID, call.thread, _ANY_EVENT)):
        # Another of its threads may have started a program, and so taken its number.
        if int(call.fact("TracerPid")) != os.getpid():
            return
        time.sleep(_PAUSE_SECONDS)
    if event.si_code != os.CLD_TRAPPED:
        return
    try:
        _amend(call, [path, *words], rest)
    finally:
        # It may have stopped for a signal, which it must still get.
        _ptrace(_DETACH, call.thread, 0, event.si_status if event.si_status < 256 else 0)


def _amend(call: Call, strings: list[str], rest: Sequence[int]) -> None:
    registers = (ctypes.c_uint64 * 64)()
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
    _ptrace(_GET_REGISTERS, call.thread, _GENERAL, ctypes.addressof(vector))
    if (registers[_NUMBER], registers[_FIRST]) != (call.number, call.arguments[0]):
        return
    top: int = registers[_STACK] - _RED_ZONE

    def push(data: bytes) -> int:
        nonlocal top
        top = top - len(data) & ~7
        call.write(top, data)
        return top

    try:
        registers[_FIRST], *words = [push(os.fsencode(text) + b"\0") for text in strings]
        if words:
            registers[_SECOND] = push(struct.pack(f"{len(words) + len(rest)}Q8x", *words, *rest))
    except (OSError, OverflowError):
        # Its stack has no room. The call must fail, or it would come back for ever.
        registers[_FIRST] = 0
    _ptrace(_SET_REGISTERS, call.thread, _GENERAL, ctypes.addressof(vector))
