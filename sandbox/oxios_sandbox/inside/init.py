"""A sandbox's init: builds the sandbox, starts commands, reaps them, and ends the tree.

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
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from oxios_sandbox import cgroup, layout, linux, wire
from oxios_sandbox.inside import landlock, namespaces, privileges, rootfs, session, spawn, users
from oxios_sandbox.inside.prefork import PreforkedWorker, Worker
from oxios_sandbox.inside.steps import StepFailed, step
from oxios_sandbox.inside.tiers import RETRY_SECONDS, Full, LandlockOnly
from oxios_sandbox.wire import Message

# Long enough for a reply to reach its caller before the clearing up competes with it.
_DELAY_SECONDS = 0.001
# So that a report fits in its pipe, and init never waits for a reader.
_MAX_TEXT = 4096
_SIGCHLD_SET = (1 << signal.SIGCHLD - 1).to_bytes(128, "little")


def become_init(
    control: socket.socket,
    tier: Full | LandlockOnly,
    worker: Worker | None,
    groups: cgroup.Groups,
    launchers_cgroups: dict[str, str],
    scratch: str,
) -> None:
    """Does all that needs no grant, waits for one, and serves until the sandbox ends."""
    try:
        linux.prctl(linux.PR_SET_NAME, b"oxios-init")
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        with step("join a cgroup"):
            cgroup.join(groups)
        # When the whole service runs out of memory, Linux should kill a guest and not the kernel.
        with suppress(OSError):
            cgroup.write("/proc/self/oom_score_adj", 1000)
        # 1, unlike 0, also stops a dump from being piped to the host's crash handler.
        privileges.lower_limit(resource.RLIMIT_CORE, 1)
        pidfd = linux.pidfd_open(os.getpid())
        tier.prepare(scratch)
        # No guest may trace init, or read its memory and descriptors.
        linux.prctl(linux.PR_SET_DUMPABLE, 0)
        plan, fds = wire.receive_request(control)
        # Such an init gets no plan and no guest. See shared_tmp.py.
        while plan and "lend_tmp" in plan:
            trees = [rootfs.lend_tmp(plan["lend_tmp"])] if isinstance(tier, Full) else []
            wire.send_reply(control, {"lent": True}, trees)
            wire.close_all(trees)
            plan, fds = wire.receive_request(control)
        if plan is None:
            return
        with step("set the limits"):
            memory_bytes = plan["memory_bytes"] + layout.INIT_BYTES
            cgroup.limit(cgroup.seen_from(tier.host, groups), memory_bytes, plan["processes"])
        if isinstance(tier, Full) and not worker:
            with step("show the memory limit"):
                if rootfs.show_memory_limit(launchers_cgroups, groups, plan["memory_bytes"]):
                    plan["rules"].append((rootfs.CGROUPS, "read"))
        handles = [pidfd, *tier.seal(plan, fds)]
    except StepFailed as failure:
        wire.send_reply(control, failure.reply)
        return
    Init(control, tier, worker).serve(plan, handles)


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
        self._preforked: PreforkedWorker | None = None
        # What was used in setting up, which is not the guest's to pay for.
        self._cpu_offset = 0.0

    def serve(self, plan: Message, handles: list[int]) -> None:
        """Says that the sandbox is ready, and serves it."""
        self._persistent = plan["persistent"]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        exits = linux.checked(linux.libc.signalfd(-1, _SIGCHLD_SET, os.O_CLOEXEC))
        self._add_reader(exits, partial(self._reap, exits))
        self._add_reader(self._control.fileno(), self._handle_request)
        for fd, handler in self._tier.readers.items():
            self._add_reader(fd, handler)
        if self._worker and plan["ahead"] and isinstance(self._tier, Full):
            preforked = self._preforked = PreforkedWorker(
                self._worker, plan, self._tier.worker_filter
            )
            if not preforked.ready:
                return
            self._cpu_offset = preforked.cpu_seconds
            self._add_reader(preforked.channel.fileno(), partial(self._halt, preforked))
        elif plan["ahead"]:
            self._warm_up()
        wire.send_reply(self._control, {"pid": os.getpid(), "handles": len(handles)}, handles)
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
        while wire.receive_request(self._control)[0] is not None:
            pass

    def _warm_up(self) -> None:
        """Goes through the start and end of a command, and runs nothing.

        A fork's first use of each page is a fault, and those would add a tenth to a short command.
        """
        request: Message = {"argv": ["/"], "cwd": "/", "env": {"A": ""}, "search_path": ""}
        request |= dict.fromkeys(("terminal", "wasm"))
        # A folder is never found as a program.
        self._start(request, os.open(os.devnull, os.O_WRONLY), [])
        spawn.direct("/", request, [0, 1, 2], posix_spawn=lambda *arguments: 0)
        self._commands[0] = (0, os.open(os.devnull, os.O_WRONLY))
        self._end({0: 0})

    def _add_reader(self, fd: int, handler: Callable[[], bool]) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def _handle_request(self) -> bool:
        request, fds = wire.receive_request(self._control)
        if request is None:
            self._open = False
        elif "signal" in request:
            # Closing them says that init has heard.
            wire.close_all(fds)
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
                self._add_reader(fd, partial(_discard, fd))
        elif "sockets" in request:
            namespaces.lend_sockets(fds[0])
        elif "kill_all" in request:
            wire.close_all(fds)
            self._end()
            self._leaders.clear()
        elif "writable" in request:
            self._start_held_back(request, fds[0], fds[1:])
        else:
            self._start(request, fds[0], fds[1:])
        return True

    def _start_held_back(self, request: Message, status: int, fds: list[int]) -> None:
        """From a thread, since Landlock binds only the thread that asks, and what that starts."""

        def start() -> None:
            try:
                landlock.forbid_growth(request["writable"])
                privileges.load_filter(bytes.fromhex(request["filter"]))
            except OSError as error:
                _report(status, {"error": f"cannot keep it from writing: {error.strerror}"})
                wire.close_all(fds)
            else:
                self._start(request, status, fds)

        thread = threading.Thread(target=start)
        thread.start()
        thread.join()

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
                    wire.send_reply(channel, {}, ends[:1])
            stdio = ends[1:] * 3
        else:
            stdio, extra = fds[:3], fds[3:]
        try:
            os.chdir(self._tier.real(request["cwd"]))
        except OSError as error:
            raise spawn.CannotStart(
                125, f"cannot enter {request['cwd']}: {error.strerror}"
            ) from None
        if self._preforked:
            return self._preforked.start(request, [*stdio, *extra])
        if self._worker:
            work = partial(self._worker.work, request, extra, os._exit)
            return self._tier.call(work, stdio, extra, self._add_reader)
        if request["wasm"]:
            work = partial(_use_file_tool, request, extra)
            return self._tier.call(work, stdio, extra, self._add_reader)
        if request.get("shell") and not os.path.exists(request["argv"][0]):
            request["argv"] = ("/bin/sh", *request["argv"][1:])
        program = self._tier.find(request["argv"][0], request["search_path"])
        if terminal:
            call = partial(self._tier.call, stdio=stdio)
            pid, leader = session.start(call, self._add_reader, program, request, *terminal)
            self._leaders[leader] = pid
            return pid
        return self._tier.start(program, request, stdio, self._add_reader)

    def _reap(self, exits: int) -> bool:
        os.read(exits, 4096)
        while ended := _wait():
            self._leaders.pop(ended[0], None)
            if self._preforked and not self._commands:
                raise ConnectionError("the worker died before its job")
            if ended[0] in self._commands and not self._persistent:
                self._open = False
                self._end(dict([ended]))
                break
            if ended[0] in self._commands:
                self._finished(*ended, alone=False)
        return True

    def _halt(self, preforked: PreforkedWorker) -> bool:
        if not (halted := preforked.halt()):
            return False
        self._open = False
        self._finished(preforked.pid, *halted, alone=True)
        time.sleep(_DELAY_SECONDS)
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
        facts = {"code": code, "cpu": cpu - self._cpu_offset, "memory": used.ru_maxrss * 1024}
        facts |= {"written": used.ru_oublock * 512, "alone": alone}
        _report(self._commands.pop(pid)[1], facts)


def _use_file_tool(request: Message, fds: list[int]) -> int:
    # Only a launcher of sandboxes that need it has loaded it.
    from oxios_sandbox.inside import file_worker

    users.become(request)
    return file_worker.work(request, fds)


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
    with suppress(OSError):
        os.write(status, f"{json.dumps(message)}\n".encode())
    os.close(status)


def _discard(fd: int) -> bool:
    try:
        return bool(os.read(fd, 1 << 16))
    except OSError as error:
        return isinstance(error, BlockingIOError)
