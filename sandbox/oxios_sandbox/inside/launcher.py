"""The launcher: a small single-threaded process whose children become sandboxes.

The kernel cannot fork them itself: it has threads and holds keys. The launcher outlives the kernel
just long enough to clear away what its sandboxes used.
"""

from __future__ import annotations

import fcntl
import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib.machinery import BuiltinImporter, FrozenImporter

from oxios_sandbox import cgroup, ids, linux, wire
from oxios_sandbox.inside import leftovers, rootfs, spawn, tiers
from oxios_sandbox.inside.init import become_init
from oxios_sandbox.inside.prefork import Worker
from oxios_sandbox.inside.steps import StepFailed, step
from oxios_sandbox.wire import Message

_NS_GET_USERNS = 0xB701


class Launcher:
    def __init__(self, kernel: socket.socket, settings: Message) -> None:
        self._kernel = kernel
        self._settings = settings
        self._tier = (tiers.Full if settings["tier"] == "full" else tiers.LandlockOnly)(settings)
        self._worker: Worker | None = None
        if settings["wasm"]:
            # Here, so that the other launcher does not load Wasmtime.
            from oxios_sandbox.inside import wasm

            wasm.prepare()
            self._worker, self._preload = wasm, wasm.preload
        if settings["file_tools"]:
            from oxios_sandbox.inside import carry, file_worker  # noqa: F401

            file_worker.prepare()
        if settings["file_tools"] or settings["image"]:
            # What an init imported later would come from among the guest's files.
            sys.meta_path[:] = [BuiltinImporter, FrozenImporter]
        self._own_cgroups = cgroup.of_process()
        self._poll = select.poll()
        # The pid of each sandbox by name, and the names of released ones by pidfd.
        self._live: dict[str, int] = {}
        self._ending: dict[int, str] = {}
        self._scratches: dict[str, str] = {}

    def serve(self) -> None:
        self._poll.register(self._kernel, select.POLLIN)
        while True:
            for fd, _ in self._poll.poll():
                if fd in self._ending:
                    self._poll.unregister(fd)
                    os.close(fd)
                    self._clear(self._ending.pop(fd))
                    continue
                request, fds = wire.receive_request(self._kernel)
                if request is None:
                    return
                if "make" in request:
                    self._make(request["make"], request["scratch"], socket.socket(fileno=fds[0]))
                elif "amend" in request:
                    _amend(request["amend"], fds)
                elif "preload" in request:
                    self._preload(*request["preload"])
                elif "resume" in request:
                    for pid in self._live.values():
                        os.kill(pid, signal.SIGCONT)
                elif request["release"] in self._live:
                    pidfd = linux.pidfd_open(self._live[request["release"]])
                    if isinstance(self._tier, tiers.Full):
                        # One that is still being built need not finish.
                        linux.pidfd_send_signal(pidfd, signal.SIGKILL)
                    self._ending[pidfd] = request["release"]
                    self._poll.register(pidfd, select.POLLIN)

    def _make(self, name: str, scratch: str, control: socket.socket) -> None:
        groups = cgroup.beneath(self._settings["cgroups"], name)
        with control:
            try:
                with step("make a cgroup"):
                    cgroup.create(groups)
                pid = self._tier.fork()
            except (OSError, StepFailed) as error:
                leftovers.remove(groups, "")
                with suppress(OSError):
                    wire.send_reply(control, {"error": str(error)})
                return
            if pid:
                self._live[name], self._scratches[name] = pid, scratch
                return
            try:
                spawn.close_except([control.fileno()])
                become_init(control, self._tier, self._worker, groups, self._own_cgroups, scratch)
            except ConnectionError:
                pass
            except BaseException as error:
                wire.send_reply(control, {"error": f"the sandbox's init failed: {error!r}"})
            finally:
                os._exit(0)

    def _clear(self, name: str) -> None:
        _, status = os.waitpid(self._live.pop(name), 0)
        if status and self._settings["tier"] != "full":
            self._kill_strays()
        leftovers.remove(cgroup.beneath(self._settings["cgroups"], name), self._scratches.pop(name))

    def _kill_strays(self) -> None:
        """With no pid namespace, the guests of an init that was killed fall to us."""
        while strays := [pid for pid in tiers.children() if pid not in self._live.values()]:
            tiers.kill_with_groups(strays)
            # One that is traced cannot be reaped before its tracer, which may not be ours yet.
            if not sum(os.waitpid(pid, os.WNOHANG)[0] for pid in strays):
                time.sleep(tiers.RETRY_SECONDS)

    def close(self) -> None:
        for name, pid in list(self._live.items()):
            os.kill(pid, signal.SIGKILL)
            self._clear(name)


def _amend(operations: list[list[object]], fds: list[int]) -> None:
    """Mounts in a running sandbox, whose init no longer may. `fds`: a reply, mounts, CLOSED."""
    if pid := os.fork():
        wire.close_all(fds)
        os.waitpid(pid, 0)
        return
    reply = socket.socket(fileno=fds[0])
    try:
        with step("enter the sandbox"):
            for namespace in (fcntl.ioctl(fds[1], _NS_GET_USERNS), fds[1]):
                linux.checked(linux.libc.setns(namespace, 0))
            os.fchdir(fds[2])
        rootfs.apply(operations)
        wire.send_reply(reply, {})
    except StepFailed as failure:
        wire.send_reply(reply, {"error": str(failure)})
    finally:
        os._exit(0)


def main(fd: int) -> None:
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    linux.prctl(linux.PR_SET_NAME, b"oxios-launcher")
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    kernel = socket.socket(fileno=fd)
    settings, _ = wire.receive_request(kernel)
    if settings is None:
        return
    if settings["users"] == "range":
        ids.enter(kernel)
    launcher = Launcher(kernel, settings)
    leftovers.sweep(settings["cgroups"], settings["scratch"])
    # A collection would touch, and so copy, every page that a child shares with us.
    gc.freeze()
    try:
        launcher.serve()
    finally:
        launcher.close()
    # The kernel is waiting, and the interpreter has nothing to save.
    os._exit(0)
