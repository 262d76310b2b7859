"""The kernel's end of one sandbox, from the order to the moment that it can take a command."""

from __future__ import annotations

import os
import select
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from oxios_sandbox import cgroup, layout, wire
from oxios_sandbox.errors import Changed, Lost, SandboxError
from oxios_sandbox.linux import open_exact
from oxios_sandbox.masks import Masks
from oxios_sandbox.plan import Plan
from oxios_sandbox.planner import Recipe
from oxios_sandbox.wire import Message

_START_SECONDS = 60


def readable(fd: int, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))


@dataclass(eq=False)
class Shell:
    """A mould's shell stands for each of its casts in turn."""

    name: str
    control: socket.socket
    groups: cgroup.Groups
    scratch: str
    # Init's pid as it sees it, and descriptors for it, its root and its mount namespace, if any.
    pid: int = 0
    handles: list[int] = field(default_factory=list)
    # The listening sockets that init made.
    listeners: list[int] = field(default_factory=list)
    mould: bool = False
    # For the pool: how often the host had changed when this was ordered.
    era: int = 0
    limited: bool = False
    # Holds each pinned folder, so that no other can take its inode number.
    _pins: dict[str, int] = field(default_factory=dict)
    _compared: bool = False
    _covers: list[os.stat_result] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.counters = cgroup.Counters(self.groups)

    @property
    def root(self) -> str:
        """The sandbox's root as the kernel reaches it, or empty with no namespaces."""
        return f"/proc/self/fd/{self.handles[1]}" if len(self.handles) > 1 else ""

    def tell(self, message: Message, fds: Sequence[int] = ()) -> None:
        """If init is gone, whoever waits for its answer finds that out."""
        with suppress(ConnectionError):
            wire.send(self.control, message, fds)

    def seal_ahead(self, recipe: Recipe, *, mould: bool) -> None:
        for path in recipe.plan.masks.pinned:
            self._pins[path] = open_exact(path, os.O_PATH | os.O_NOFOLLOW)
        self.mould = mould
        self.tell({**recipe.sealing, "ahead": True, "mould": mould})

    def cast_again(self) -> None:
        # First, or taking the old namespaces down would fall to this thread.
        while self.handles:
            os.close(self.handles.pop())
        self.tell({"again": True})

    def await_sealed(self) -> bool:
        """Says whether it was ready at once. Raises Lost if the sandbox has died."""
        waiting = select.poll()
        waiting.register(self.control, select.POLLIN)
        events = at_once = waiting.poll(0)
        events = events or waiting.poll(_START_SECONDS * 1000)
        reply, fds = wire.receive(self.control) if events else (None, [])
        self.handles, self.listeners = fds[:3], fds[3:]
        if reply and "error" in reply:
            raise (Changed if reply.get("changed") else SandboxError)(reply["error"])
        if reply is None or events[0][1] & select.POLLHUP:
            raise Lost("the sandbox ended before its command")
        self.pid = reply["pid"]
        return bool(at_once)

    def is_current(self, plan: Plan) -> bool:
        """Whether a sandbox that was sealed ahead shows what one sealed now would."""
        try:
            # Once is enough: the files are held from here on, and the recipe's key names them.
            self._compared = self._compared or self._has_files_of(plan)
            return self._compared and self.unmasked(plan.masks) == ((), ())
        except OSError:
            return False

    def _has_files_of(self, plan: Plan) -> bool:
        inside = {path: os.lstat(self.root + seen) for seen, path in plan.sources.items()}
        inside |= {path: os.fstat(fd) for path, fd in self._pins.items()}
        return all(plan.evidence.status(path) == found[:3] for path, found in inside.items())

    def unmasked(self, masks: Masks) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The hidden paths, and the protected ones, that have no mask on them in the sandbox."""
        covers = self._covers or [os.lstat(self.root + p) for p in ("/dev/null", layout.EMPTY)]
        self._covers = covers
        hidden = [path for path in masks.hidden if self._exposed(path, covers)]
        return tuple(hidden), tuple([path for path in masks.protected if self._exposed(path, None)])

    def _exposed(self, path: str, covers: list[os.stat_result] | None) -> bool:
        try:
            fd = open_exact(path.lstrip("/"), os.O_PATH | os.O_NOFOLLOW, beneath=self.handles[1])
        except FileNotFoundError:
            return False
        except PermissionError:
            # The guest has closed a folder above it, so it cannot be vouched for.
            return True
        try:
            if covers is None:
                return not os.fstatvfs(fd).f_flag & os.ST_RDONLY
            return not any(os.path.samestat(os.fstat(fd), cover) for cover in covers)
        finally:
            os.close(fd)

    def close(self) -> None:
        wire.close_all([*self.handles, *self.listeners, *self._pins.values()])
        self.counters.close()
        self.control.close()
