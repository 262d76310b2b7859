"""A kernel's helpers: the confined processes that parse what comes from guests and the internet."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from subprocess import Popen
from typing import Any, Literal, Self

from oxios.errors import Unavailable
from oxios_sandbox import helper, linux, wire
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.wire import Message, readable
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.work import Stop, Work
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.helper_channel import Channel
from oxios_server.runtime.upstream import ProxySetting

# Who uses one process: this call alone, a minted token with all derived from it, or everyone.
Sharing = Literal["call", "tree", "kernel"]
IDLE_SECONDS = 60
MAX_PER_TREE, MAX_IN_ALL = 32, 128
# How long a function may take to notice that its call is over, before its helper is killed.
_STOP_SECONDS = 3
_TAKE_SECONDS = 10


class _Helper:
    """One process. The pool's lock guards `calls` and `idle_since`."""

    def __init__(self, process: Popen[bytes], control: socket.socket, tree: str) -> None:
        self.tree = tree
        # The work that each call in progress is for.
        self.calls: list[Work] = []
        self.idle_since = time.monotonic()
        self.killed = False
        self.gone = threading.Event()
        self._process = process
        self._pidfd = linux.pidfd_open(process.pid)
        self._control = control
        self._sending = threading.Lock()
        control.settimeout(_TAKE_SECONDS)

    @property
    def usable(self) -> bool:
        return not self.killed and self._process.poll() is None

    def begin(self, function: str, fds: Sequence[int]) -> None:
        try:
            with self._sending:
                wire.send_request(self._control, {"function": function}, fds)
        except OSError:
            self.kill()

    def kill(self, *_: object) -> None:
        self.killed = True
        self._process.kill()

    def ends_within(self, seconds: float) -> bool:
        return readable(self._pidfd, seconds)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        os.close(self._pidfd)
        with self._sending:
            self._control.close()
        self.gone.set()


class HelperPool:
    """A kernel's helpers. An idle one ends after a while, or when its room is needed."""

    def __init__(self, core: Core) -> None:
        self._registry = core.registry
        self._proxy = core.part(ProxySetting).for_helpers()
        self._hidden = [pattern.base for pattern in core.reserved.hide]
        # A helper dies with the thread that started it, so that thread lasts as long as the kernel.
        self._starter = ThreadPoolExecutor(1, "oxios-helpers")
        self._lock = threading.Lock()
        self._live: dict[Hashable, _Helper] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        # First, since the kernel can take over its cgroup only while it is alone there.
        with suppress(SandboxError):
            _ = core.part(Runtime).engine.host
        return core.on_close.enter_context(closing(cls(core)))

    @contextmanager
    def call(
        self, spec: HelperSpec, function: str, work: Work, sharing: Sharing
    ) -> Iterator[Channel]:
        work.check()
        process = self._take(spec, work, sharing)
        with ExitStack() as stack:
            stack.callback(self._give_back, process, work)
            ended, running = map(stack.enter_context, socket.socketpair())
            ours, theirs = socket.socketpair()
            channel = stack.enter_context(closing(Channel(spec, ours, work)))
            stack.callback(self._await_end, process, channel, ended, sharing)
            stack.callback(channel.interrupt)
            with theirs, running:
                process.begin(function, (theirs.fileno(), running.fileno()))
            work.on_stop(channel.interrupt)
            yield channel

    def close(self) -> None:
        with self._lock:
            processes = list(self._live.values())
        for process in processes:
            process.kill()
            process.gone.wait()
        self._starter.shutdown()

    def _take(self, spec: HelperSpec, work: Work, sharing: Sharing) -> _Helper:
        caller = work.caller
        among = {"call": object(), "tree": caller.ids[0], "kernel": ""}[sharing]
        key = (spec, among, spec.network and helper.resolver_version())
        with self._lock:
            if not ((process := self._live.get(key)) and process.usable):
                self._make_room(caller)
                process = self._live[key] = self._start(spec, caller, sharing, key)
            process.calls.append(work)
            return process

    def _make_room(self, caller: Caller) -> None:
        own = [each for each in self._live.values() if each.tree == caller.ids[0]]
        if not _end_idle(own, MAX_PER_TREE):
            raise Unavailable(f"this token's tree already has {MAX_PER_TREE} helpers at work")
        if not (_end_idle(self._live.values(), MAX_IN_ALL) or caller.grant.owner):
            raise Unavailable(f"this kernel already has {MAX_IN_ALL} helpers at work")

    def _start(self, spec: HelperSpec, caller: Caller, sharing: Sharing, key: Hashable) -> _Helper:
        if spec.network:
            spec = replace(spec, env=(*self._proxy, *spec.env))
        with ExitStack() as held:
            # So that an idle helper does not outlive its token either.
            minted = Caller.stand_in(caller.ids[:1], key=caller.key)
            work = held.enter_context(self._registry.add(minted)) if sharing == "tree" else None
            started = self._starter.submit(helper.start, spec, self._hidden).result()
            process = held.enter_context(closing(_Helper(*started, caller.ids[0])))
            if work:
                work.counted = False
                work.on_stop(process.kill)
            arguments = (process, key, held.pop_all())
        threading.Thread(target=self._keep, args=arguments, daemon=True).start()
        return process

    def _await_end(
        self, process: _Helper, channel: Channel, ended: socket.socket, sharing: Sharing
    ) -> None:
        """Returns once the call's function has ended, or its whole helper has."""
        # A helper could lie about that, so it is believed only where others need it to go on.
        with self._lock:
            needed = any(work.stopped in (None, Stop.CANCELLED) for work in process.calls)
            if sharing == "call" or not needed:
                process.kill()
        if process.killed or not readable(ended.fileno(), _STOP_SECONDS):
            process.kill()
            process.gone.wait(_TAKE_SECONDS)
        elif channel.lost:
            # A dying process closes its sockets first, and the next call must not be given to it.
            process.gone.wait(1)

    def _give_back(self, process: _Helper, work: Work) -> None:
        with self._lock:
            process.calls.remove(work)
            process.idle_since = time.monotonic()

    def _keep(self, process: _Helper, key: Hashable, held: ExitStack) -> None:
        with held:
            while not process.ends_within(IDLE_SECONDS / 4):
                with self._lock:
                    if not process.calls and time.monotonic() > process.idle_since + IDLE_SECONDS:
                        process.kill()
        with self._lock:
            if self._live.get(key) is process:
                del self._live[key]


def _end_idle(processes: Iterable[_Helper], most: int) -> bool:
    """Ends those that have been idle longest until fewer than `most` are left, if it can."""
    left = sorted((p for p in processes if p.usable), key=lambda p: (len(p.calls), p.idle_since))
    while len(left) >= most and not left[0].calls:
        left.pop(0).kill()
    return len(left) < most


@dataclass(frozen=True)
class Helpers:
    """One piece of work's handle on them. Stopping the work ends its calls."""

    pool: HelperPool
    work: Work

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(HelperPool), call.work)

    @contextmanager
    def call(
        self,
        spec: HelperSpec,
        function: str,
        request: Message,
        *,
        fds: Sequence[int] = (),
        sharing: Sharing = "call",
    ) -> Iterator[Channel]:
        """The function is stopped as the block is left."""
        with self.pool.call(spec, function, self.work, sharing) as channel:
            channel.send(request, fds)
            yield channel

    def ask(
        self,
        spec: HelperSpec,
        function: str,
        request: Message,
        *,
        seconds: float,
        fds: Sequence[int] = (),
        sharing: Sharing = "call",
    ) -> Any:
        """What the function returns. Raises DeadlineExceeded after `seconds`."""
        with (
            self.pool.call(spec, function, self.work, sharing) as channel,
            channel.deadline(seconds),
        ):
            channel.send(request, fds)
            return channel.result()
