"""One call's handle for what the kernel writes on its caller's behalf."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self, cast

from oxios.errors import DiskFull
from oxios_policies.patterns import within
from oxios_sandbox import trees
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.runtime.disk.guard import LOW, REMEDY, DiskWatch
from oxios_server.runtime.disk.usage import Tree, bounds_of

if TYPE_CHECKING:
    from oxios_sandbox.staging.baseline import Node
    from oxios_sandbox.staging.changes import Change

# A draft lies beside the file that it replaces. One of this size may go under the floor.
_SMALL_BYTES = 1 << 20
_rooms: dict[Call, Room] = {}


class Room:
    def __init__(self, watch: DiskWatch, call: Call) -> None:
        self._watch, self._usage, self._call = watch, watch.usage, call
        self._bounds = bounds_of(call.caller)
        # What this call has been allowed to add to its volume.
        self._reserved = self._written = 0
        self._kept: Tree | None = None
        self._committed: Tree | None = None
        if call.grant.volume:
            self._usage.is_project(call.grant.volume)

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        if not (room := _rooms.get(call)):
            room = _rooms[call] = cls(core.part(DiskWatch), call)
            call.on_end.callback(room._settle)
        return cast(Self, room)

    def _settle(self) -> None:
        del _rooms[self._call]
        if self._kept:
            with self._usage.lock:
                self._usage.promised -= self._kept.reserved
                self._usage.drop(self._kept)
                self._usage.recount()
        if name := self._call.grant.volume:
            with self._usage.lock:
                tree = self._usage.volume(name)
                tree.reserved -= self._reserved
                tree.place(self._reserved)
                if stage := self._committed:
                    stage.leaving = False
                    if not os.path.exists(stage.folder):
                        self._usage.drop(stage)
            self._watch.wake()

    def keep(self, what: str, size: int) -> None:
        """Sets `size` aside in storage until the call ends, as for a snapshot. Raises DiskFull.

        A later call takes the place of an earlier.
        """
        usage, caller = self._usage, self._call.caller
        if not self._kept:
            self._kept = usage.add(Tree("", usage.storage, caller.last_volume, caller.ids))
        more = size - self._kept.reserved
        usage.look()
        usage.recount()
        with usage.admitting(self._bounds, (), more) as excess:
            low = more > 0 and usage.storage in self._watch.low(more + usage.promised)
            if why := excess or (low and LOW):
                raise DiskFull(f"cannot {what}: {why}", remedy=REMEDY)
            self._kept.reserved, usage.promised = size, usage.promised + more

    def commit(self, stage: str, changes: Iterable[Change]) -> None:
        """Raises DiskFull unless these changes fit."""
        usage, view, name = self._usage, self._call.files.view, self._call.grant.volume
        grown = {each.path: _size(each.after) - _size(each.before) for each in changes}
        if (size := sum(grown.values())) > 0:
            self._check_floor(max(grown, key=grown.__getitem__), size)
        size = sum(more for path, more in grown.items() if name and within(path, view.volume))
        if name and size > 0:
            # The stage is counted already, and goes when it is committed.
            volume, staged = usage.volume(name), usage.stage(stage, name, self._call.caller.ids)
            freed = usage.walk(staged) if self._bounds else 0
            with usage.admitting(self._bounds, [volume], size - freed) as excess:
                if excess:
                    raise DiskFull(f"cannot commit {stage}: {excess}", remedy=REMEDY)
                volume.reserved, self._reserved = volume.reserved + size, self._reserved + size
                self._committed, staged.leaving = staged, True

    def need(self, real: str, size: int, added: bool = False) -> None:
        """See `Files.need_room`."""
        view, name = self._call.files.view, self._call.grant.volume
        growth = trees.growth(real, size, added)
        if growth > 0 or size > max(self._written, _SMALL_BYTES):
            self._check_floor(real, size - self._written)
        self._written = size
        if name and within(real, view.volume) and growth > 0:
            # Even if it has the room, since commands do not leave that free.
            more = max(growth - self._reserved, 0)
            self._reserve(self._usage.volume(name), more, view.shown(real))

    def _check_floor(self, real: str, more: int) -> None:
        self._usage.look()
        devices = [gauge.device for gauge in self._watch.low(more)]
        if devices and os.lstat(trees.nearest(real)).st_dev in devices:
            shown = self._call.files.view.shown(real)
            raise DiskFull(f"cannot write {shown}: {LOW}", remedy=REMEDY)

    def _reserve(self, tree: Tree, more: int, path: str) -> None:
        with self._usage.admitting(self._bounds, [tree], more) as excess:
            if excess:
                raise DiskFull(f"cannot write {path}: it would not fit: {excess}", remedy=REMEDY)
            tree.reserved, self._reserved = tree.reserved + more, self._reserved + more


def _size(node: Node | None) -> int:
    return trees.rounded(node.size) if node else 0
