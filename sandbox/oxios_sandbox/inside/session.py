"""Starting a job on a terminal, under a process that plays its shell's part.

Linux drops Ctrl-Z for a process group with no parent in its own session. So a leader, confined like
any guest, holds the session, and the command is its child in a group of its own. The leader reports
each stop. It never reaps the command, which leaves the true exit status to init.
"""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import termios
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from oxios_sandbox import wire
from oxios_sandbox.inside import spawn, users
from oxios_sandbox.inside.tiers import AddReader
from oxios_sandbox.wire import Message

_START_MILLISECONDS = 10_000
_PID_DIGITS = 10
# Runs a function as a guest that keeps these descriptors, and returns its pid.
Call = Callable[..., int]


def connect(request: Message, fds: list[int]) -> tuple[list[int], list[int], tuple[int, ...]]:
    """In init. A job's three streams, the rest of its descriptors, and, if it has a terminal, that
    and the socket for its stops. What this opens is added to `fds`, for the caller to close."""
    (targets, modes), pipes, extra = request["streams"], fds[:3], fds[3:]
    ends = {"stdout": pipes[1]}
    terminal: tuple[int, ...] = ()
    if request["terminal"]:
        stops = extra.pop(0)
        master, ends["terminal"] = spawn.open_terminal(*request["terminal"])
        fds += (master, ends["terminal"])
        if modes:
            fcntl.ioctl(master, termios.TCSETS, modes)
        with socket.socket(fileno=os.dup(stops)) as channel:
            wire.send_reply(
                channel, {"modes": spawn.input_modes(termios.tcgetattr(master))}, [master]
            )
        terminal = (ends["terminal"], stops)
    if "null" in targets:
        fds.append(ends.setdefault("null", os.open("/dev/null", os.O_RDONLY)))
    return list(map(ends.get, targets, pipes)), extra, terminal


def start(
    call: Call, add_reader: AddReader, program: str, request: Message, terminal: int, stops: int
) -> tuple[int, int]:
    """In init. The pids of the command and its leader. `stops` gets the signal of each stop."""
    # Without namespaces, the program cannot start unless init answers its system calls meanwhile.
    served: dict[int, Callable[[], bool]] = {}

    def serve(fd: int, handler: Callable[[], bool]) -> None:
        served[fd] = handler
        add_reader(fd, handler)

    heard, tell = os.pipe()
    try:
        try:
            lead = partial(_lead, program, request, terminal, stops, tell)
            leader = call(lead, keep=[terminal, stops, tell], add_reader=serve)
        finally:
            os.close(tell)
        said = _until_closed(heard, served).decode(errors="replace")
    finally:
        os.close(heard)
    # Only the pid was surely written before any of the command's code ran.
    pid, failure = said[:_PID_DIGITS], said[_PID_DIGITS:]
    if failure:
        raise spawn.CannotStart(127 if failure.startswith("127") else 126, failure[3:])
    if not pid:
        os.kill(leader, signal.SIGKILL)
        raise ChildProcessError("its session did not start")
    return int(pid), leader


def _until_closed(fd: int, served: dict[int, Callable[[], bool]]) -> bytes:
    """Empty if that takes too long: another guest may have stopped the writer."""
    waiting, said = select.poll(), b""
    for each in (fd, *served):
        waiting.register(each, select.POLLIN)
    while ready := waiting.poll(_START_MILLISECONDS):
        if (first := ready[0][0]) != fd:
            if not served[first]():
                waiting.unregister(first)
        elif part := os.read(fd, 4096):
            said += part
        else:
            return said
    return b""


def _lead(program: str, request: Message, terminal: int, stops: int, tell: int) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    try:
        pid = os.fork()
    except BlockingIOError:
        # The limit on processes leaves no room for a leader.
        return _become(program, request, tell)
    if not pid:
        os.setpgid(0, 0)
        os.tcsetpgrp(terminal, os.getpid())
        return _become(program, request, tell)
    wire.close_all((0, 1, 2, tell))
    while found := os.waitid(os.P_PID, pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT):
        if found.si_code not in (os.CLD_STOPPED, os.CLD_TRAPPED):
            break
        with suppress(OSError):
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG)
            if found.si_code == os.CLD_TRAPPED:
                # It asked its parent to trace it, which init does not allow either.
                os.kill(pid, signal.SIGKILL)
            else:
                os.write(stops, bytes([found.si_status]))
    # Or the end of the session would hang up on what the command has left running.
    with suppress(OSError):
        os.tcsetpgrp(terminal, os.getpgrp())
    return 0


def _become(program: str, request: Message, tell: int) -> int:
    """Says its pid and then, unless `tell` closes as the program starts, why it did not."""
    os.write(tell, b"%*d" % (_PID_DIGITS, os.getpid()))
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.set_inheritable(tell, False)
    try:
        users.become(request)
        spawn.replace_with(program, request["argv"], request["env"])
    except spawn.CannotStart as error:
        os.write(tell, os.fsencode(f"{error.exit_code}{error}"))
        return error.exit_code
