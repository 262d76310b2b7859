"""The kernel's end of one sandbox, from the order to the moment that it can take a command."""

from __future__ import annotations

import os
import select
import socket
from contextlib import suppress
from dataclasses import dataclass, field

from oxios_sandbox import cgroup, layout, wire
from oxios_sandbox.errors import Changed, Lost, SandboxError
from oxios_sandbox.linux import open_exact
from oxios_sandbox.masks import Masks
from oxios_sandbox.plan import Plan
from oxios_sandbox.wire import Message

_START_SECONDS = 60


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
    # Init's pid as it sees it, and descriptors for it and its root and namespaces, if any.
    pid: int = 0
    handles: list[int] = field(default_factory=list)
    # What init was told to be, once it has been.
    sealing: Message | None = None
    # The CPU seconds that init took to set up, and the listening sockets that it made.
    cpu_offset: float = 0
    listeners: list[int] = field(default_factory=list)
    # Holds each pinned folder, so that no other can take its inode number.
    _pins: dict[str, int] = field(default_factory=dict)

    @property
    def root(self) -> str:
        """The sandbox's root as the kernel reaches it, or empty with no namespaces."""
        return f"/proc/self/fd/{self.handles[1]}" if len(self.handles) > 1 else ""

    def seal(self, sealing: Message) -> None:
        """Does not wait."""
        self.sealing = sealing
        with suppress(ConnectionError):
            wire.send(self.control, sealing)

    def seal_ahead(self, sealing: Message, masks: Masks) -> None:
        for path in masks.pinned:
            self._pins[path] = open_exact(path, os.O_PATH | os.O_NOFOLLOW)
        self.seal(sealing)

    def await_sealed(self) -> None:
        """Raises Lost if the sandbox has died."""
        self.pid = self._answer(self.handles)["pid"]
        self.cpu_offset = self._answer(self.listeners)["cpu"]
        if readable(self.handles[0], 0):
            raise Lost("the sandbox ended before its command")

    def _answer(self, fds: list[int]) -> Message:
        answered = readable(self.control.fileno(), _START_SECONDS)
        reply, passed = wire.receive(self.control) if answered else (None, [])
        fds += passed
        if reply is None:
            raise Lost("the launcher made no sandbox")
        if "error" in reply:
            raise (Changed if reply.get("changed") else SandboxError)(reply["error"])
        return reply

    def is_current(self, plan: Plan) -> bool:
        """Whether a sandbox that was sealed ahead shows what one sealed now would."""
        try:
            inside = {path: os.lstat(self.root + seen) for seen, path in plan.sources.items()}
            inside |= {path: os.fstat(fd) for path, fd in self._pins.items()}
            same = all(os.path.samestat(os.lstat(path), found) for path, found in inside.items())
            return same and self.unmasked(plan.masks) == ((), ())
        except OSError:
            return False

    def unmasked(self, masks: Masks) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The hidden paths, and the protected ones, that have no mask on them in the sandbox."""
        covers = [os.lstat(self.root + path) for path in ("/dev/null", layout.EMPTY)]
        hidden = (path for path in masks.hidden if self._exposed(path, covers))
        return tuple(hidden), tuple(path for path in masks.protected if self._exposed(path, None))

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
        self.control.close()
        wire.close_all([*self.handles, *self.listeners, *self._pins.values()])
