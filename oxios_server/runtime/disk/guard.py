"""Stops a sandbox that takes its token over `disk`, or the kernel's disk under its floor.

While either is so, a new command can read and delete there, and Landlock keeps it from writing.
Otherwise each one could add its own overshoot.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Self

from oxios.errors import DiskFull
from oxios_policies.patterns import within
from oxios_sandbox import project
from oxios_sandbox.limits import Monitor
from oxios_sandbox.process import Exit, Outcome
from oxios_sandbox.sandbox import Sandbox
from oxios_sandbox.spec import Spec
from oxios_server.core import log
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.runtime.context import Runtime
from oxios_server.runtime.disk.gauge import Gauge
from oxios_server.runtime.disk.usage import Tree, Usage, bounds_of

LOW = "the disk that the kernel's state is on is nearly full"
REMEDY = "delete files, snapshots or stages"
_MEASURED = (Outcome.EXITED, Outcome.SIGNALLED, Outcome.OUT_OF_DISK)
_SLOW_SECONDS = 0.25
# With no writer to be found, all that are busy are stopped once this much more of the margin goes.
_BLIND_DEPTH = 0.25
# A command that can only delete may still make a few whiteouts and folders in an overlay.
_SLACK_BYTES = 1 << 20


class DiskWatch:
    """A kernel's guards. It has its own monitor, since shared storage can stall."""

    def __init__(self, core: Core) -> None:
        self.usage = core.part(Usage)
        self.load = core.part(Runtime).load
        self.guards: set[DiskGuard] = set()
        self._monitor = Monitor()
        self._lock = threading.Lock()
        self._walking: set[Tree] = set()
        self._next_slow_tick = 0.0
        # By gauge: how far under the floor it was when it got there, or a writer was last stopped.
        self._depths: dict[Gauge, float] = {}
        core.on_close.callback(self._monitor.close)

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls(core)

    def wake(self) -> None:
        with self._lock:
            self._monitor.add(self._tick)

    def low(self, more: int = 0) -> list[Gauge]:
        min_disk = self.load.thresholds().min_disk
        return [gauge for gauge in self.usage.gauges if gauge.depth(min_disk, more) > 0]

    def apply_quota(self, volume: Tree) -> None:
        """A volume has one, so it is the largest that any of its sandboxes may have."""
        with self._lock, suppress(FileNotFoundError):
            quotas = (guard.quota for guard in self.guards.copy() if guard.project is volume)
            most = max(quotas, default=math.inf)
            project.limit(volume.folder, int(most) if most < math.inf else 0)

    def _tick(self) -> None:
        with _or_stop(self.guards.copy):
            self._look()

    def _look(self) -> None:
        usage, guards = self.usage, self.guards.copy()
        usage.look()
        busy = [guard for guard in guards if guard.has_run()]
        for guard in busy:
            guard.note_growth()
            with _or_stop(partial(list, [guard])):
                guard.renew_quota()
                for tree in usage.doubts(guard.bounds, growing=True) if guard.free else ():
                    self._walk_soon(tree)
        self._keep_floor(busy)
        if time.monotonic() < self._next_slow_tick:
            return
        self._next_slow_tick = time.monotonic() + _SLOW_SECONDS
        for guard in guards:
            guard.check_volume()
        for tree in usage.dirty():
            if tree.due(_SLOW_SECONDS):
                self._walk_soon(tree)
        with self._lock:
            if not (self.guards or usage.dirty()):
                self._monitor.remove(self._tick)

    def _keep_floor(self, busy: list[DiskGuard]) -> None:
        low = self.low()
        self._depths = {gauge: self._depths[gauge] for gauge in low if gauge in self._depths}
        for gauge in low:
            depth = gauge.depth(self.load.thresholds().min_disk)
            before = self._depths[gauge] = min(self._depths.get(gauge, depth), depth)
            suspects = [guard for guard in busy if guard.may_write(gauge)]
            found = [guard for guard in suspects if guard.is_writing(gauge)]
            # Once nothing is left, it can sink no further.
            blind = depth > before + _BLIND_DEPTH or depth >= 1
            for guard in found or (suspects if blind else ()):
                guard.stop(LOW)
                self._depths[gauge] = depth
            for tree in (tree for guard in suspects for tree in guard.trees if tree.unseen):
                self._walk_soon(tree)

    def _walk_soon(self, tree: Tree) -> None:
        if tree not in self._walking:
            self._walking.add(tree)
            threading.Thread(target=self._walk, args=(tree,), daemon=True).start()

    def _walk(self, tree: Tree) -> None:
        with _or_stop(lambda: [guard for guard in self._writers(tree) if guard.bounds]):
            self.usage.walk(tree)
            for guard in self._writers(tree) if tree.growth > 0 else ():
                guard.judge_held_back(tree)
        self._walking.discard(tree)

    def _writers(self, tree: Tree) -> list[DiskGuard]:
        return [guard for guard in self.guards.copy() if tree in guard.trees]


class DiskGuard:
    """One sandbox's. Make it before the sandbox, which it then has to be given."""

    def __init__(
        self, watch: DiskWatch, caller: Caller, volume: str | None, stage: str, spec: Spec
    ) -> None:
        self._watch, self._usage, self._spec = watch, watch.usage, spec
        self._sandbox: Sandbox | None = None
        self.bounds = bounds_of(caller)
        self.trees: list[Tree] = []
        self._own: list[Tree] = []
        # Its volume, if the file system can limit that, and the size that it may let it reach.
        self.project: Tree | None = None
        self.quota = math.inf
        self._volume = _inode(spec.view.volume) if spec.view.volume else None
        # Why its latest command may not write, and whether any that may has been started.
        self._held_back, self.free = "", False
        self._last_stop: tuple[str, Outcome] | None = None
        self._cpu_seconds, self._size_before, self._written = -1.0, 0, 0
        usage, whose = self._usage, (caller.last_volume, caller.ids)
        if self.bounds or caller.last_volume:
            if volume and any(within(path, spec.view.volume) for path in spec.view.write):
                self.trees.append(usage.volume(volume))
                self.project = self.trees[0] if usage.is_project(volume) else None
            if stage:
                self.trees.append(usage.stage(stage, *whose))
            folder = spec.layers.own if spec.layers else ""
            if folder or self.trees:
                gauge = self.trees[0].gauge if not folder else usage.home
                self._own = [usage.add(Tree(folder, gauge, *whose, unnamed=self._unnamed))]
            self.trees += self._own
        self._seen = {gauge: gauge.grown for gauge in usage.gauges}

    def for_wasm(self) -> Spec:
        """A Wasm worker has threads already, which Landlock would miss. So it only reads."""
        self._held_back, closed = self._closed_paths()
        write = tuple(path for path in self._spec.view.write if path not in closed)
        view = replace(self._spec.view, write=write)
        if closed and self._spec.overlays:
            raise DiskFull(f"cannot stage a Wasm program: {self._held_back}", remedy=REMEDY)
        return replace(self._spec, view=view) if closed else self._spec

    def attach(self, sandbox: Sandbox) -> None:
        self._sandbox, sandbox.disk = sandbox, self
        if self.project and self.bounds and not (self._spec.overlays or self._spec.has_image):
            sandbox.isolation = replace(sandbox.isolation, disk="quota")
        for tree in self.trees:
            tree.on_growth.add(self._grown)
        self._watch.guards.add(self)
        self._watch.wake()

    def close(self) -> None:
        self._watch.guards.discard(self)
        for tree in self.trees:
            tree.on_growth.discard(self._grown)
        if self.project:
            self._watch.apply_quota(self.project)
        for tree in self._own:
            self._usage.drop(tree)

    def before_command(self) -> list[str] | None:
        assert self._sandbox
        why, closed = self._closed_paths()
        self._cpu_seconds = -1
        self.renew_quota(anew=True)
        isolation = self._sandbox.isolation
        if isolation.engine == "process":
            # In the other tier init opens the files. `min_disk` then ends a run of such commands.
            self._held_back = why = why if isolation.tier == "full" else ""
        elif why and not self._held_back:
            raise DiskFull(f"cannot start a Wasm program: {why}", remedy=REMEDY)
        else:
            why = self._held_back
        if not why:
            self.free = True
        return closed if why and isolation.engine == "process" else None

    def after_start(self) -> None:
        """A stop since `before_command` has missed this command, and nothing would watch it."""
        if not self.free and self._last_stop:
            self.stop(*self._last_stop)

    def after_command(self, exit: Exit) -> Exit:
        if self.trees:
            self._usage.look()
            self.note_growth()
        if self._held_back:
            if exit.exit_code == 0:
                return exit
            warning = f"{self._held_back}, so the command could not write there: {REMEDY}"
            return replace(exit, warnings=(*exit.warnings, warning))
        if not self.trees or exit.outcome not in _MEASURED:
            return exit
        # Also after a kill, or its last writes would be held against the next command.
        excess = self._usage.settle(self.bounds, self.trees, growing=True)
        if not excess or sum(tree.size for tree in self.trees) <= self._size_before:
            return exit
        outcome = Outcome.OUT_OF_DISK
        self.stop(str(excess))
        return replace(exit, outcome=outcome, exit_code=outcome.exit_code, message=str(excess))

    def room(self) -> tuple[str, list[str]] | None:
        """For a file tool in the sandbox. See GuestFiles."""
        (why, closed), view = self._closed_paths(), self._spec.view
        if why:
            return why, [view.shown(path) for path in view.write if path not in closed]
        if not (self.bounds and self.trees):
            return None
        on_host = [path for path in view.write if view.shown(path) == path]
        return "", [] if self._spec.overlays else on_host

    @contextmanager
    def drafting(self) -> Iterator[Callable[[int], str]]:
        """Around a file tool. What it gives sets bytes aside for the tool, or says why it cannot.

        They count against other calls that ask for room, and not against commands.
        """
        draft = object()
        try:
            yield partial(self._set_aside, draft)
        finally:
            with self._usage.lock:
                where, size = self._usage.drafts.pop(draft, ((), 0))
                for tree in where:
                    tree.place(size)

    def _set_aside(self, draft: object, size: int) -> str:
        with self._usage.admitting(self.bounds, self.trees, size, draft) as excess:
            if excess:
                return f"it would not fit: {excess}"
            self._usage.drafts[draft] = self.trees, size
        return ""

    def _closed_paths(self) -> tuple[str, list[str]]:
        """Why a command may not write, if it may not, and the granted paths that this is about."""
        usage, view = self._usage, self._spec.view
        usage.look()
        self.note_growth()
        excess = usage.settle(self.bounds, self.trees) if self.trees else None
        self._size_before = sum(tree.size for tree in self.trees)
        low = [gauge for gauge in self._watch.low() if self._can_write(gauge)]
        if not (excess or low):
            return "", []
        devices = [gauge.device for gauge in low]
        return str(excess or LOW), [
            path
            for path in view.write
            if self._spec.overlays
            or _device(path) in devices
            or (excess and view.volume and within(path, view.volume))
        ]

    def _can_write(self, gauge: Gauge) -> bool:
        spec = self._spec
        if gauge is self._usage.home and (spec.overlays or spec.has_image):
            return True
        return gauge.device in map(_device, spec.view.write)

    def may_write(self, gauge: Gauge) -> bool:
        return self.free and self._can_write(gauge)

    def is_writing(self, gauge: Gauge) -> bool:
        """Whether it has a file there open for writing. One in an overlay shows another device."""
        assert self._sandbox
        layered = self._spec.overlays or self._spec.has_image
        files = self._sandbox.open_files()
        return any(writes and (layered or f.st_dev == gauge.device) for f, writes in files)

    def renew_quota(self, *, anew: bool = False) -> None:
        """A little over the limit, so that the watch sees why a write was refused."""
        if tree := self.project:
            before = self.quota
            left = min((each.left for each in self._usage.standing(self.bounds)), default=math.inf)
            self.quota = max(tree.size + left, 0) + _SLACK_BYTES
            if anew or self.quota != before:
                self._watch.apply_quota(tree)

    def has_run(self) -> bool:
        """Since the last time of asking."""
        assert self._sandbox
        before, self._cpu_seconds = self._cpu_seconds, self._sandbox.cpu_seconds
        return self._cpu_seconds != before

    def note_growth(self) -> None:
        with self._usage.lock:
            # The file system does not grow if others free as much meanwhile.
            more = self._sandbox.written_bytes - self._written if self._sandbox else 0
            self._written += more
            for tree in self.trees:
                tree.unseen += tree.gauge.grown - self._seen[tree.gauge] + more
                tree.dirty = True
            self._seen = {gauge: gauge.grown for gauge in self._seen}

    def _grown(self, tree: Tree) -> None:
        """Whichever call's walk found it, since the watch's next one would find no growth."""
        if self.free:
            with _or_stop(partial(list, [self])):
                self._judge(tree)

    def judge_held_back(self, grown: Tree) -> None:
        others = (g for g in self._watch.guards.copy() if g.free and grown in g.trees)
        if self.free or (grown not in self._own and any(others)):
            return
        if sum(tree.size for tree in self.trees) > self._size_before + _SLACK_BYTES:
            self._judge(grown)

    def _judge(self, grown: Tree) -> None:
        if self._usage.overrun(self.bounds):
            # The total may still have a snapshot or a stage that has just been deleted.
            self._usage.recount()
        if excess := self._usage.overrun(self.bounds):
            self.stop(str(excess))
        elif grown.gauge in self._watch.low():
            self.stop(LOW)

    def stop(self, why: str, outcome: Outcome = Outcome.OUT_OF_DISK) -> None:
        assert self._sandbox
        self._last_stop, self.free = (why, outcome), False
        self._sandbox.kill_processes(outcome, why)

    def check_volume(self) -> None:
        """Any node may have deleted it."""
        if self._sandbox and (folder := self._spec.view.volume) and _inode(folder) != self._volume:
            self._sandbox.kill(Outcome.CANCELLED, "its volume was deleted")

    def _unnamed(self) -> int:
        # A file tool has asked for room, and its draft takes the place of the old content.
        files = self._sandbox.open_files(tools=False) if self._sandbox else ()
        deleted = {(f.st_dev, f.st_ino): f for f, _ in files if not f.st_nlink}
        return sum(file.st_blocks * 512 for file in deleted.values())


@contextmanager
def _or_stop(guards: Callable[[], Iterable[DiskGuard]]) -> Iterator[None]:
    try:
        yield
    except Exception:
        for guard in guards():
            log.failure("disk use could not be measured")
            guard.stop("its disk use could not be measured", Outcome.FAILED)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _device(path: str) -> int | None:
    try:
        return os.stat(path).st_dev
    except OSError:
        return None
