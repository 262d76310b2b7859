"""A sandbox's init: starts commands, reaps them, and ends the tree.

Limits are the kernel's business, out of the guest's reach. When the kernel closes the control
socket, or dies, everything here is killed.
"""

from __future__ import annotations

import json
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable
from functools import partial

from oxios_sandbox import linux, wire
from oxios_sandbox.inside import session, spawn
from oxios_sandbox.inside.standby import Standby, Worker
from oxios_sandbox.inside.steps import StepFailed
from oxios_sandbox.inside.tiers import RETRY_SECONDS, Full, LandlockOnly
from oxios_sandbox.wire import Message

# Long enough for a reply to reach its caller before the clearing up competes with it.
DELAY_SECONDS = 0.001
# So that a report fits in its pipe, and init never waits for a reader.
_MAX_TEXT = 4096
_ENDED = b'{"code": %d, "cpu": %f, "memory": %d, "alone": %d}\n'
_SIGCHLD_SET = (1 << signal.SIGCHLD - 1).to_bytes(128, "little")


class Init:
    def __init__(self, control: socket.socket, tier: Full | LandlockOnly, worker: Worker | None):
        self._control = control
        self._tier = tier
        self._worker = worker
        self._poll = select.poll()
        # Each says whether its descriptor is still of use.
        self._handlers: dict[int, Callable[[], bool]] = {}
        # By pid: the command's id and the descriptor on which its end is reported.
        self._commands: dict[int, tuple[int, int]] = {}
        # By pid: the command whose session this process leads.
        self._leaders: dict[int, int] = {}
        self._open = True
        self._standby: Standby | None = None
        # What was used in setting up, which is not the guest's to pay for.
        self._cpu_offset = 0.0

    def serve(self, plan: Message, handles: list[int]) -> None:
        """Says that the sandbox is ready, and serves it."""
        self._shared = plan["shared"]
        linux.checked(linux.libc.sigprocmask(signal.SIG_BLOCK, _SIGCHLD_SET, None))
        exits = linux.checked(linux.libc.signalfd(-1, _SIGCHLD_SET, os.O_CLOEXEC))
        self._watch(exits, partial(self._reap, exits))
        self._watch(self._control.fileno(), self._obey)
        if self._worker and plan.get("ahead") and isinstance(self._tier, Full):
            standby = self._standby = Standby(self._worker, plan, self._tier.lone_filter)
            if not standby.ready:
                return
            self._cpu_offset = standby.cpu_seconds
            self._watch(standby.channel.fileno(), partial(self._halt, standby))
        wire.reply(self._control, {"pid": os.getpid(), "handles": len(handles)}, handles)
        wire.close_all(handles)
        try:
            while self._open:
                for fd, _ in self._poll.poll():
                    if self._open and not self._handlers[fd]():
                        self._poll.unregister(fd)
                        del self._handlers[fd]
                        os.close(fd)
        finally:
            self._end()
        # Taking the namespaces down is slow, so it waits until the result has been delivered.
        while wire.next_order(self._control)[0] is not None:
            pass

    def _watch(self, fd: int, handler: Callable[[], bool]) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def _obey(self) -> bool:
        request, fds = wire.next_order(self._control)
        if request is None:
            self._open = False
        elif "signal" in request:
            for pid in [pid for pid, (id, _) in self._commands.items() if id == request["id"]]:
                # A forked guest may not have made its group yet.
                try:
                    os.killpg(pid, request["signal"])
                except OSError:
                    os.kill(pid, request["signal"])
                if request["signal"] == signal.SIGKILL:
                    # A leader that a guest has stopped would keep the command's end from us.
                    for leader in [each for each, led in self._leaders.items() if led == pid]:
                        os.kill(leader, signal.SIGKILL)
        elif "discard" in request:
            # What a finished command left running must not die of a broken pipe.
            for fd in fds:
                self._watch(fd, partial(_discard, fd))
        else:
            self._start(request, fds[0], fds[1:])
        return True

    def _start(self, request: Message, status: int, fds: list[int]) -> None:
        try:
            pid = self._spawn(request, status, fds)
            self._commands[pid] = (request["id"], status)
        except spawn.CannotStart as error:
            _report(status, {"not_started": error.exit_code, "message": str(error)[-_MAX_TEXT:]})
        except (OSError, StepFailed) as error:
            _report(status, {"error": f"cannot start {request['argv'][0]}: {error}"[-_MAX_TEXT:]})
        finally:
            wire.close_all(fds)

    def _spawn(self, request: Message, status: int, fds: list[int]) -> int:
        terminal: tuple[int, ...] = ()
        if "streams" in request:
            stdio, extra, terminal = session.connect(request, fds)
        elif request["terminal"]:
            extra = fds[:]
            ends: list[int] = []
            try:
                ends += spawn.open_terminal(*request["terminal"])
            finally:
                fds += ends
                with socket.socket(fileno=os.dup(status)) as channel:
                    wire.reply(channel, {}, ends[:1])
            stdio = ends[1:] * 3
        else:
            stdio, extra = fds[:3], fds[3:]
        try:
            os.chdir(self._tier.real(request["cwd"]))
        except OSError as error:
            raise spawn.CannotStart(
                125, f"cannot enter {request['cwd']}: {error.strerror}"
            ) from None
        if self._standby:
            return self._standby.start(request, [*stdio, *extra])
        if self._worker:
            work = partial(self._worker.work, request, extra, os._exit)
            return self._tier.call(work, stdio, extra, self._watch)
        program = self._tier.find(request["argv"][0], request["search_path"])
        if terminal:
            call = partial(self._tier.call, stdio=stdio)
            pid, leader = session.start(call, self._watch, program, request, *terminal)
            self._leaders[leader] = pid
            return pid
        return self._tier.start(program, request, stdio, self._watch)

    def _reap(self, exits: int) -> bool:
        os.read(exits, 4096)
        while ended := _wait():
            self._leaders.pop(ended[0], None)
            if self._standby and not self._commands:
                raise ConnectionError("the worker died before its job")
            if ended[0] in self._commands and not self._shared:
                self._open = False
                self._end(dict([ended]))
                break
            if ended[0] in self._commands:
                self._finished(*ended, alone=False)
        return True

    def _halt(self, standby: Standby) -> bool:
        if not (halted := standby.halt()):
            return False
        self._open = False
        self._finished(standby.pid, *halted, alone=True)
        time.sleep(DELAY_SECONDS)
        return True

    def _end(self, ended: dict[int, int] | None = None) -> None:
        """Kills the tree before reporting, so that a result means nothing is left running."""
        ended = ended or {}
        while True:
            self._tier.kill_all()
            while found := _wait():
                ended[found[0]] = found[1]
            if not _has_children():
                break
            # A child that is traced is not reported, and its tracer may only now have become ours.
            signal.sigtimedwait([signal.SIGCHLD], RETRY_SECONDS)
        for pid in ended.keys() & self._commands.keys():
            self._finished(pid, ended[pid], alone=True)

    def _finished(
        self, pid: int, status: int, used: resource.struct_rusage | None = None, *, alone: bool
    ) -> None:
        used = used or resource.getrusage(resource.RUSAGE_CHILDREN)
        code, cpu = os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime
        facts = (code, cpu - self._cpu_offset, used.ru_maxrss * 1024, alone)
        _write(self._commands.pop(pid)[1], _ENDED % facts)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _wait() -> tuple[int, int] | None:
    """The next child that has ended. One that asked init to trace it also reports its stops."""
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0] and os.WIFSTOPPED(found[1]):
            os.kill(found[0], signal.SIGKILL)
    except ChildProcessError:
        return None
    return found if found[0] else None


def _report(status: int, message: Message) -> None:
    _write(status, f"{json.dumps(message)}\n".encode())


def _write(status: int, line: bytes) -> None:
    try:
        os.write(status, line)
    except OSError:
        pass
    finally:
        os.close(status)


def _discard(fd: int) -> bool:
    try:
        return bool(os.read(fd, 1 << 16))
    except OSError as error:
        return isinstance(error, BlockingIOError)
