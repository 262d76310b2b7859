"""The kernel's end of one sandbox, from the order to the moment that it can take a command."""

from __future__ import annotations

import os
import select
import socket
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from oxios_policies.patterns import within_any
from oxios_sandbox import cgroup, layout, wire
from oxios_sandbox.errors import Changed, Lost, SandboxError
from oxios_sandbox.inside.mounts import EMPTY_FILE, HIDDEN_LINK
from oxios_sandbox.linux import open_exact
from oxios_sandbox.masks import Masks
from oxios_sandbox.pipes import Pipes
from oxios_sandbox.plan import Plan
from oxios_sandbox.planner import Recipe
from oxios_sandbox.wire import Message

START_SECONDS = 60
# How long a wait lasts before its cause is looked into, and again after that.
LATE_SECONDS = 0.25
# Hears how long a sandbox has been waited for, and may raise.
Late = Callable[[float], None]


def readable(fd: int, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))


@dataclass(eq=False)
class Shell:
    name: str
    control: socket.socket
    groups: cgroup.Groups
    scratch: str
    # Init's pid as it sees it, and descriptors for it, its root and its mount namespace, if any.
    pid: int = 0
    handles: list[int] = field(default_factory=list)
    # The listening sockets that init made.
    listeners: list[int] = field(default_factory=list)
    # Holds each pinned folder, so that no other can take its inode number.
    _pins: dict[str, int] = field(default_factory=dict)
    # Those that are not folders. Each can be unlinked, which drops its mount, and linked again.
    _linked: list[str] = field(default_factory=list)
    # The inodes and devices of what hides a file, and a folder.
    _covers: tuple[tuple[int, ...], ...] = ()
    _pipes: list[Pipes] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.counters = cgroup.Counters(self.groups)

    @property
    def root(self) -> str:
        """The sandbox's root as the kernel reaches it, or empty with no namespaces."""
        return f"/proc/self/fd/{self.handles[1]}" if len(self.handles) > 1 else ""

    def tell(self, message: Message, fds: Sequence[int] = ()) -> None:
        """If init is gone, whoever waits for its answer finds that out."""
        try:  # noqa: SIM105 (every command comes here)
            wire.order(self.control, message, fds)
        except ConnectionError:
            pass

    def seal_ahead(self, recipe: Recipe) -> None:
        plan = recipe.plan
        inner = [p for p in plan.roots if within_any(os.path.dirname(p), plan.roots)]
        for path in {*plan.masks.pinned, *inner}:
            self._pins[path] = open_exact(path, os.O_PATH | os.O_NOFOLLOW)
            if not stat.S_ISDIR(os.fstat(self._pins[path]).st_mode):
                self._linked.append(path)
        self.tell({**recipe.sealing, "ahead": True})

    def await_sealed(self, late: Late = lambda seconds: None) -> bool:
        """Says whether it was ready at once. Raises Lost if the sandbox has died."""
        waiting = select.poll()
        waiting.register(self.control, select.POLLIN)
        events = waiting.poll(0)
        at_once = bool(self.handles or events)
        if not self.handles:
            start = time.monotonic()
            while not (events := events or waiting.poll(LATE_SECONDS * 1000)):
                late(waited := time.monotonic() - start)
                if waited > START_SECONDS:
                    raise Lost(f"the sandbox was not ready after {START_SECONDS} s")
            self._read_ready()
        if not self.handles or (events and events[0][1] & select.POLLHUP):
            raise Lost("the sandbox ended before its command")
        return at_once

    def get_ready(self) -> None:
        """Does what it can of the next command's work, and waits for nothing."""
        if not self._pipes:
            self._pipes.append(Pipes())
        if not self.handles and readable(self.control.fileno(), 0):
            self._read_ready()
            # The first reading opens its file.
            self.counters.cpu_seconds()

    def take_pipes(self) -> Pipes:
        try:
            return self._pipes.pop()
        except IndexError:
            return Pipes()

    def _read_ready(self) -> None:
        reply, fds = wire.next_reply(self.control)
        if reply and len(fds) < reply.get("handles", 0):
            wire.close_all(fds)
            raise Lost("the kernel has too many open files")
        self.handles, self.listeners = fds[:3], fds[3:]
        if reply and "error" in reply:
            raise (Changed if reply.get("changed") else SandboxError)(reply["error"])
        self.pid = reply["pid"] if reply else 0

    def is_current(self, plan: Plan) -> bool:
        """Whether a sandbox that was sealed ahead shows what one sealed now would."""
        try:
            for path in self._linked:
                if os.readlink(f"/proc/self/fd/{self._pins[path]}") != path:
                    return False
            return self._has_files_of(plan) and self.unmasked(plan.masks) == ((), ())
        except OSError:
            return False

    def _has_files_of(self, plan: Plan) -> bool:
        inside = {path: os.lstat(self.root + seen) for seen, path in plan.sources.items()}
        inside |= {path: os.fstat(fd) for path, fd in self._pins.items()}
        return all(plan.evidence.status(path) == found[:3] for path, found in inside.items())

    def unmasked(self, masks: Masks) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The hidden paths, and the protected ones, that have no mask on them in the sandbox."""
        if not self._covers:
            covers = (HIDDEN_LINK, EMPTY_FILE, layout.EMPTY)
            self._covers = tuple(os.lstat(self.root + path)[1:3] for path in covers)
        hidden = [path for path in masks.hidden if self._exposed(path, self._covers)]
        return tuple(hidden), tuple([path for path in masks.protected if self._exposed(path, ())])

    def _exposed(self, path: str, covers: tuple[tuple[int, ...], ...]) -> bool:
        try:
            fd = open_exact(path[1:], os.O_PATH | os.O_NOFOLLOW, beneath=self.handles[1])
        except FileNotFoundError:
            return False
        except PermissionError:
            # The guest has closed a folder above it, so it cannot be vouched for.
            return True
        try:
            if covers:
                return os.fstat(fd)[1:3] not in covers
            return not os.fstatvfs(fd).f_flag & os.ST_RDONLY
        finally:
            os.close(fd)

    def close(self) -> None:
        wire.close_all([*self.handles, *self.listeners, *self._pins.values()])
        self.counters.close()
        while self._pipes:
            self._pipes.pop().close()
        self.control.close()
