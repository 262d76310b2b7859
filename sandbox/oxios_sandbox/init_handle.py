"""The kernel's end of one sandbox's init, from the request to fork it until its release."""

from __future__ import annotations

import os
import socket
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from oxios_policies.patterns import within_any
from oxios_sandbox import cgroup, layout, wire
from oxios_sandbox.errors import Changed, Lost, SandboxError
from oxios_sandbox.git.copies import Copy
from oxios_sandbox.git.mirror import Mirror
from oxios_sandbox.inside.mounts import EMPTY_FILE, HIDDEN_LINK
from oxios_sandbox.linux import open_exact
from oxios_sandbox.masks import Masks
from oxios_sandbox.plan import Plan
from oxios_sandbox.spare_overlays import SpareOverlays
from oxios_sandbox.spec import View
from oxios_sandbox.wire import Message, readable

START_SECONDS = 60
# How long a wait lasts before its cause is looked into, and again after that.
SLOW_SECONDS = 0.25
# A git folder that needs more, as with an index of 16 MiB, is not worth holding in memory unused.
_MAX_ROOM_AHEAD = 64 << 20
# Hears how long a sandbox has been waited for, and may raise.
OnWait = Callable[[float], None]


class InitHandle:
    def __init__(self, name: str, control: socket.socket, groups: cgroup.Groups, scratch: str):
        self.name = name
        self.control = control
        self.groups = groups
        self.counters = cgroup.Counters(groups)
        # A folder on the host that the launcher removes after it, or empty.
        self.scratch = scratch
        # Once sealed: its pid as it sees it, and descriptors for it and, if it has them, its root,
        # its mount namespace and its layout.CLOSED.
        self.pid = 0
        self.handles: list[int] = []
        # The listening sockets that it made.
        self.listeners: list[int] = []
        # Private copies of git folders that were filled ahead, until the git guard takes them.
        self.mirrors: dict[Copy, Mirror] = {}
        # Holds each pinned path, so that no other can take its inode number.
        self._pins: dict[str, int] = {}
        # Those that are not folders. Each can be unlinked, which drops its mount, and linked again.
        self._linked: list[str] = []
        self._compared = False
        self._spares: SpareOverlays | None = None
        self._view = View()

    @property
    def root(self) -> str:
        """The sandbox's root as the kernel reaches it, or empty with no namespaces."""
        return f"/proc/self/fd/{self.handles[1]}" if len(self.handles) > 1 else ""

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """If init is gone, whoever waits for its answer finds that out."""
        with suppress(ConnectionError):
            wire.send_request(self.control, message, fds)

    def seal(self, plan: Plan, *, persistent: bool) -> None:
        self._view = plan.view
        self.send({**plan.request, "persistent": persistent, "ahead": False}, plan.fds)

    def seal_ahead(self, plan: Plan) -> None:
        self._view = plan.view
        if plan.overlays:
            self._spares = SpareOverlays(plan, self.scratch)
            plan = plan.onto(self._spares.overlays)
        inner = [p for p in plan.roots if within_any(os.path.dirname(p), plan.roots)]
        for path in {*plan.masks.pinned, *inner}:
            self._pins[path] = open_exact(path, os.O_PATH | os.O_NOFOLLOW)
            if not stat.S_ISDIR(os.fstat(self._pins[path]).st_mode):
                self._linked.append(path)
        self.send({**plan.request, "persistent": False, "ahead": True})

    def has_answered(self) -> bool:
        """If so, `await_sealed` does not wait."""
        return bool(self.handles) or readable(self.control.fileno(), 0)

    def await_sealed(self, on_wait: OnWait = lambda seconds: None) -> None:
        """Raises Lost if the sandbox has died."""
        if not self.handles:
            start = time.monotonic()
            while not readable(self.control.fileno(), SLOW_SECONDS):
                on_wait(waited := time.monotonic() - start)
                if waited > START_SECONDS:
                    raise Lost(f"the sandbox was not ready after {START_SECONDS} s")
            self._read_answer()
        if not self.handles or self.has_ended():
            raise Lost("the sandbox ended before its command")

    def has_ended(self) -> bool:
        # A sealed init says nothing more on this socket, so it is readable only when closed.
        return readable(self.control.fileno(), 0)

    def _read_answer(self) -> None:
        reply, fds = wire.receive_reply(self.control)
        if reply and len(fds) < reply.get("handles", 0):
            wire.close_all(fds)
            raise Lost("the kernel has too many open files")
        self.handles, self.listeners = fds[:4], fds[4:]
        if reply and "error" in reply:
            raise (Changed if reply.get("changed") else SandboxError)(reply["error"])
        self.pid = reply["pid"] if reply else 0

    def is_current(self, plan: Plan) -> bool:
        """Whether a sandbox that was sealed ahead shows what one sealed now would."""
        try:
            if self._spares and not self._spares.are_current():
                return False
            for path in self._linked:
                if os.readlink(f"/proc/self/fd/{self._pins[path]}") != path:
                    return False
            # Once is enough: the files are held from here on, and the plan's key names them.
            self._compared = self._compared or self._has_files_of(plan)
            masked = self._compared and self.unmasked(plan.masks) == ((), ())
            stand_ins = (each[1:] for each in plan.operations if each[0] == "stand in for")
            return masked and all(self._stands_in(*paths) for paths in stand_ins)
        except OSError:
            return False

    def take_over_overlays(self, plan: Plan) -> bool:
        """At the call. False if the stage's file system cannot exchange two folders."""
        try:
            if self._spares:
                self._spares.become(plan.overlays)
        except OSError:
            return False
        return True

    def _stands_in(self, path: str, ours: str) -> bool:
        return os.path.samestat(os.lstat(self.root + path), os.lstat(self.root + ours))

    def copy_git_ahead(self, plan: Plan) -> None:
        for copy in plan.copies:
            if copy not in self.mirrors and copy.room <= _MAX_ROOM_AHEAD:
                assert plan.masks.repositories
                mirror = Mirror(copy, self.handles[1], plan.masks.repositories, plan.masks.hidden)
                self.mirrors[copy] = mirror
                mirror.copy_ahead()

    def fill(self, path: str, content: bytes) -> None:
        """Writes a file that the plan has made. Only before any guest has run."""
        try:
            with open(open_exact(path[1:], os.O_WRONLY, beneath=self.handles[1]), "wb") as file:
                file.write(content)
        except OSError as error:
            raise SandboxError(f"cannot write {path}: {error.strerror}") from None

    def _has_files_of(self, plan: Plan) -> bool:
        inside = {path: os.lstat(self.root + seen) for seen, path in plan.sources.items()}
        inside |= {path: os.fstat(fd) for path, fd in self._pins.items()}
        return all(plan.reads.status(path) == found[:3] for path, found in inside.items())

    def unmasked(self, masks: Masks) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The hidden paths, and the protected ones, that have no mask on them in the sandbox."""
        hidden = tuple(path for path in masks.hidden if self._exposed(path, self._covers))
        return hidden, tuple(path for path in masks.protected if self._exposed(path, ()))

    @cached_property
    def _covers(self) -> tuple[tuple[int, ...], ...]:
        """The inodes and devices of what hides a file, and a folder."""
        return tuple(os.lstat(self.root + p)[1:3] for p in (HIDDEN_LINK, EMPTY_FILE, layout.EMPTY))

    def _exposed(self, path: str, covers: tuple[tuple[int, ...], ...]) -> bool:
        path = self._view.shown(path)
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
        while self.mirrors:
            self.mirrors.popitem()[1].close()
        if self._spares:
            self._spares.close()
        self.counters.close()
        self.control.close()
