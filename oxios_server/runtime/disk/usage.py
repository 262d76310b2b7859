"""What each link's `disk` bounds, and how much of that is in use.

A tree keeps the size that its last walk found. Whatever its file system has grown by since, while
something could write to it, is `unseen`. It is walked again when that could take a link over its
limit, or when the last walk is old for what it cost.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Self

from oxios._shared.token import read_caveat
from oxios._shared.units import show_size
from oxios_policies.patterns import within
from oxios_sandbox import project, trees
from oxios_sandbox.errors import Changed, SandboxError
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.runtime.disk import walker
from oxios_server.runtime.disk.gauge import Gauge

if TYPE_CHECKING:
    from oxios_server.runtime.layer_records import Snapshot

# What is only a precaution is repeated after this many times as long as it took.
_PATIENCE = 50
# Quicker than handing it to another thread.
_AT_ONCE_SECONDS = 0.001
_TRIES = 3
_MAX_TOTALS = 4096
# Overlayfs keeps these closed, and they hold nothing for long.
_WORK = ("work", *(f"{number}/work" for number in range(256)))


class Bound(NamedTuple):
    """Where the link has a volume, that decides what counts, and otherwise the link does."""

    volume: str
    link: str
    limit: int

    def covers(self, tree: Tree | Snapshot) -> bool:
        return self.link in tree.links or bool(self.volume and within(tree.volume, self.volume))


def bounds_of(caller: Caller) -> list[Bound]:
    if not (own := caller.grant.limits.get("disk_bytes")):
        return []
    limits = ((link.id, _limit(link.restriction)) for link in caller.links)
    bounds = [Bound(caller.volumes[id], id, limit) for id, limit in limits if limit]
    if caller.alias and caller.grant.volume:
        # The holder's limit applies to a volume that it is lent.
        bounds.append(Bound(caller.grant.volume, caller.id, int(own)))
    return bounds


@lru_cache(4096)
def _limit(restriction: str) -> int:
    return read_caveat(restriction.encode()).limits.disk_bytes if restriction else 0


@dataclass(eq=False)
class Tree:
    """A volume, a stage, or a sandbox's own files. `volume` and `links` say whose it is."""

    folder: str
    gauge: Gauge
    volume: str
    links: Sequence[str] = ()
    # Measures what has no name in any folder.
    unnamed: Callable[[], int] = lambda: 0
    size: int = 0
    unseen: int = 0
    # What calls are writing, and have been allowed.
    reserved: int = 0
    # The part of `unseen` that calls which have ended were allowed.
    placed: int = 0
    # A stage that is being committed counts through what its volume has reserved.
    leaving: bool = False
    # Those that are told when a walk finds that it has grown.
    on_growth: set[Callable[[Tree], None]] = field(default_factory=set)
    # Whether it may have changed since the last walk began.
    dirty: bool = True
    walked: bool = False
    # How much the last walk found that it had grown.
    growth: int = 0
    freed_before: int = 0
    cost: float = 0
    began_at: float = 0
    walked_at: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def due(self, at_least: float = 0) -> bool:
        age = time.monotonic() - self.walked_at
        return self.dirty and age >= max(_PATIENCE * self.cost, at_least)

    def place(self, size: int) -> None:
        """Under the lock, as a call that could add this much ends."""
        self.placed, self.unseen, self.dirty = self.placed + size, self.unseen + size, True


class Total(NamedTuple):
    """What counts for a bound. `fixed` is the bytes of what this kernel is not writing to."""

    trees: list[Tree]
    fixed: int
    stale_at: float

    @property
    def bytes(self) -> int:
        return self.fixed + sum(t.size + t.reserved for t in self.trees if not t.leaving)


class Standing(NamedTuple):
    bound: Bound
    used: int

    @property
    def left(self) -> int:
        return self.bound.limit - self.used

    def __str__(self) -> str:
        whose = f"the volume {self.bound.volume}" if self.bound.volume else "this token"
        limit = show_size(self.bound.limit)
        return f"{whose} may use {limit} of disk, and {show_size(self.used)} is in use"


class Usage:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._reserved = core.reserved
        self._stages = str(core.home.path / "stages")
        # The size of each volume at its last walk, for other kernels, as the target of a link.
        self._records = f"{core.reserved.storage}/volumes/sizes"
        self.lock = threading.RLock()
        self.home = self.storage = Gauge(str(core.home.path))
        # The bytes of the snapshots that are being taken.
        self.promised = 0
        # For each file tool at work in a sandbox: where it may write, and how much.
        self.drafts: dict[object, tuple[Sequence[Tree], int]] = {}
        self._recounts = 0
        self._trees: dict[object, Tree] = {}
        self._totals: dict[Bound, Total] = {}
        folder = core.reserved.storage
        while not os.path.exists(folder):
            folder = os.path.dirname(folder) or "/"
        if os.stat(folder).st_dev != self.home.device:
            self.storage = Gauge(folder)
        self.quotas = project.available(folder)
        self.gauges = list({self.home, self.storage})

    @classmethod
    def open(cls, core: Core) -> Self:
        usage = cls(core)
        core.on_close.callback(usage._forget_unmeasured)
        return usage

    def look(self) -> None:
        for gauge in self.gauges:
            gauge.look()

    def volume(self, name: str) -> Tree:
        folder = self._reserved.volume_folder(name)
        return self._trees.get(folder) or self.add(Tree(folder, self.storage, name))

    def is_project(self, name: str) -> bool:
        """Call it before anything is written to the volume, which can then become one."""
        with suppress(OSError):
            return self.quotas and project.adopt(self._reserved.volume_folder(name))
        return False

    def stage(self, id: str, volume: str, links: Sequence[str]) -> Tree:
        folder = f"{self._stages}/{id}"
        return self._trees.get(folder) or self.add(Tree(folder, self.home, volume, links))

    def add(self, tree: Tree) -> Tree:
        with self.lock:
            if (known := self._trees.setdefault(tree.folder or tree, tree)) is tree:
                for bound, total in [*self._totals.items()]:
                    stale = total.stale_at < time.monotonic()
                    if stale or (self._is_volume(tree) and bound.covers(tree)):
                        del self._totals[bound]
                    elif bound.covers(tree):
                        self._totals[bound] = total._replace(trees=[*total.trees, tree])
            return known

    def drop(self, tree: Tree) -> None:
        with self.lock:
            self._trees.pop(tree.folder or tree, None)
            tree.size = tree.unseen = tree.placed = 0
            tree.dirty = False

    def recount(self) -> None:
        """For when a snapshot has been made, or may have been deleted."""
        with self.lock:
            self._recounts += 1
            self._totals.clear()

    def dirty(self) -> list[Tree]:
        return [tree for tree in self._trees.copy().values() if tree.dirty]

    def walk(self, tree: Tree) -> int:
        asked = time.monotonic()
        with tree.lock:
            if tree.began_at > asked:
                return tree.size
            start, cpu = time.monotonic(), time.thread_time()
            with self.lock:
                unseen, tree.dirty, tree.freed_before = tree.unseen, False, tree.gauge.freed
                placed = tree.placed
            try:
                size = tree.unnamed() + self._size(tree)
            except BaseException:
                tree.dirty, tree.walked_at, tree.cost = True, time.monotonic(), max(tree.cost, 0.02)
                raise
            with self.lock:
                tree.growth = growth = size - tree.size if tree.walked else 0
                tree.placed = max(tree.placed - placed, 0)
                tree.size, tree.unseen, tree.walked = size, max(tree.unseen - unseen, 0), True
                tree.began_at, tree.walked_at = start, time.monotonic()
                # A tiny tree must not look large because the machine was busy.
                tiny = size < 256 * trees.ENTRY_BYTES
                tree.cost = time.thread_time() - cpu if tiny else tree.walked_at - start
            if self._record_differs(tree):
                self._record(tree.volume, size or None)
        for tell in tree.on_growth.copy() if growth > 0 else ():
            tell(tree)
        return size

    def doubts(self, bounds: Sequence[Bound], more: int = 0, *, growing: bool) -> Iterator[Tree]:
        """The trees to walk, to learn if `more` fits, or else if they are `growing`."""
        for bound in bounds:
            total = self._total(bound)
            left = bound.limit - total.bytes - more
            tight = growing if left < 0 else left < sum(tree.unseen for tree in total.trees)
            for tree in total.trees:
                shrunk = left < 0 and tree.dirty and tree.gauge.freed > tree.freed_before
                if shrunk or not tree.walked or (tree.unseen and tight):
                    yield tree

    def excess(self, bounds: Sequence[Bound], more: int = 0) -> Standing | None:
        """By what is known, with no walk."""
        return next((each for each in self.standing(bounds) if more > each.left), None)

    def overrun(self, bounds: Sequence[Bound]) -> Standing | None:
        """Like `excess`, less what is reserved, which a walk may have found in place already."""
        for bound in reversed(bounds):
            total = self._total(bound)
            used = total.fixed + sum(tree.size for tree in total.trees if not tree.leaving)
            if used > bound.limit:
                return Standing(bound, used)
        return None

    def standing(self, bounds: Sequence[Bound]) -> Iterator[Standing]:
        return (Standing(bound, self._total(bound).bytes) for bound in reversed(bounds))

    def settle(
        self, bounds: Sequence[Bound], own: Sequence[Tree], more: int = 0, *, growing: bool = False
    ) -> Standing | None:
        """Walks what it must, and says which limit has no room for `more`."""
        if not bounds:
            return None
        cheap = (tree for tree in own if tree.cost < _AT_ONCE_SECONDS and tree.dirty)
        for tree in {*cheap, *self.doubts(bounds, more, growing=growing)}:
            self.walk(tree)
        if not (excess := self.excess(bounds, more)):
            return None
        # Something may have been deleted since, perhaps on another node.
        for tree in self._total(excess.bound, anew=True).trees:
            if tree.cost < _AT_ONCE_SECONDS or self._record_differs(tree):
                self.walk(tree)
        return self.excess(bounds, more)

    @contextmanager
    def admitting(
        self, bounds: Sequence[Bound], own: Sequence[Tree], more: int, draft: object = None
    ) -> Iterator[Standing | None]:
        """Says which limit has no room for `more`. If none, take the room within the block.

        `draft` is the caller's own key in `drafts`.
        """
        for tries_left in reversed(range(_TRIES)):
            for bound in reversed(bounds):
                self.settle([bound], own, more + self._drafted(bound, draft))
            with self.lock:
                # Other calls may have taken room meanwhile, and even ended.
                excess = self._lacking(bounds, more, draft, placed=False)
                doubt = self._lacking(bounds, more, draft, placed=True)
                if excess or not (doubt and tries_left):
                    yield excess or doubt
                    return

    def _lacking(
        self, bounds: Sequence[Bound], more: int, draft: object, *, placed: bool
    ) -> Standing | None:
        for bound in reversed(bounds):
            total = self._total(bound)
            used = total.bytes + self._drafted(bound, draft)
            used += sum(tree.placed for tree in total.trees) if placed else 0
            if used + more > bound.limit:
                return Standing(bound, used)
        return None

    def _drafted(self, bound: Bound, own: object) -> int:
        others = (each for draft, each in self.drafts.copy().items() if draft is not own)
        return sum(size for where, size in others if any(map(bound.covers, where)))

    def _size(self, tree: Tree) -> int:
        for _ in range(_TRIES if tree.folder else 0):
            with suppress(Changed):
                skip = () if self._is_volume(tree) else _WORK
                return walker.run(self._core, trees.size, tree.folder, skip)
        # A guest that keeps the walk from finishing pays for all that it could have written.
        return tree.size + tree.unseen if tree.folder else 0

    def _is_volume(self, tree: Tree) -> bool:
        return not tree.links

    def _total(self, bound: Bound, *, anew: bool = False) -> Total:
        total = self._totals.get(bound)
        if total and not anew and time.monotonic() < total.stale_at:
            return total
        start, fixed = time.thread_time(), 0
        for name in self._reserved.volumes(bound.volume) if bound.volume else ():
            if tree := self._trees.get(self._reserved.volume_folder(name)):
                if self._record_differs(tree):
                    # Another kernel has seen it change.
                    tree.size, tree.dirty = max(tree.size, self._recorded(name) or 0), True
            elif (size := self._recorded(name)) is None:
                self.volume(name)
            else:
                fixed += size
        self._find_stages()
        recounts, snapshots = self._recounts, self._snapshots(bound)
        with self.lock:
            # One that was made meanwhile is neither in that sum nor reserved any more.
            fixed += snapshots if recounts == self._recounts else self._snapshots(bound)
            if len(self._totals) > _MAX_TOTALS:
                self._totals.clear()
            stale_at = time.monotonic() + max(_PATIENCE * (time.thread_time() - start), 0.25)
            covered = [*filter(bound.covers, self._trees.values())]
            total = self._totals[bound] = Total(covered, fixed, stale_at)
        return total

    def _snapshots(self, bound: Bound) -> int:
        # Most kernels never use one.
        if not os.path.exists(f"{self._reserved.storage}/layers"):
            return 0
        from oxios_server.runtime.layers import LayerStore

        store, sizes = self._core.part(LayerStore), {}
        for each in filter(bound.covers, (*store.snapshots(), *store.forked.copy().values())):
            sizes[each.layers[0]] = max(each.bytes, trees.ENTRY_BYTES)
            # The token's own earlier layers stay, even if their snapshots have been deleted.
            for layer, size, links in each.beneath:
                if bound.link in links or links[-1] == each.links[-1]:
                    sizes[layer] = max(size, trees.ENTRY_BYTES)
        return sum(sizes.values())

    def _find_stages(self) -> None:
        with suppress(FileNotFoundError):
            ids = set(os.listdir(self._stages))
            from oxios_sandbox.staging.stage import Stage

            for tree in self._trees.copy().values():
                above, id = os.path.split(tree.folder)
                if above == self._stages and id in ids:
                    ids.remove(id)
                elif above == self._stages and not os.path.exists(tree.folder):
                    self.drop(tree)
            for id in ids:
                with suppress(SandboxError):
                    if (stage := Stage(self._stages, id)).original == id:
                        self.stage(id, stage.owner.get("volume", ""), stage.owner["links"])

    def _record_differs(self, tree: Tree) -> bool:
        return self._is_volume(tree) and (self._recorded(tree.volume) or 0) != tree.size

    def _record_of(self, name: str) -> str:
        return f"{self._records}/{name.replace('/', '+')}"

    def _recorded(self, name: str) -> int | None:
        try:
            return int(os.readlink(self._record_of(name)))
        except (OSError, ValueError):
            return None

    def _record(self, name: str, size: int | None) -> None:
        """A record that is missing only costs a walk."""
        with suppress(OSError):
            os.unlink(self._record_of(name))
        if size is not None:
            with suppress(OSError):
                os.makedirs(self._records, exist_ok=True)
                os.symlink(str(size), self._record_of(name))

    def _forget_unmeasured(self) -> None:
        for tree in filter(self._is_volume, self.dirty()):
            self._record(tree.volume, None)
