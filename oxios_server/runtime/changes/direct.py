"""Records what the kernel itself changes for a caller: with a file tool, or by a commit."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from oxios_policies.patterns import within, within_any
from oxios_sandbox import trees
from oxios_sandbox.changes.tree import CHANGED, CREATED, DELETED, Changes, Tree
from oxios_sandbox.masks import outermost
from oxios_sandbox.paths import Files
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.runtime.changes.recording import Recorder, record

if TYPE_CHECKING:
    from oxios_sandbox.staging.changes import Change


class RecordedFiles(Files):
    """Looks at each path that a tool resolves for writing: then, and when the call ends."""

    def __init__(self, recorder: Recorder, call: Call) -> None:
        super().__init__(call.files.view, call.files.need_room)
        self._recorder, self._call = recorder, call
        self._trees: dict[str, Tree] = {}
        call.on_end.callback(self._record)

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(Recorder), call)

    def resolve(self, path: str, *, write: bool = False, itself: bool = False) -> str:
        real = super().resolve(path, write=write, itself=itself)
        if write and not within_any(real, self._trees):
            # The tool may make the missing folders above it too.
            there = trees.nearest(real)
            top = os.path.join(there, real[len(there) :].lstrip("/").partition("/")[0])
            tree = self._recorder.tree(os.path.normpath(top))
            tree.look(check=self._call.work.check)
            tree.settle()
            self._trees[tree.top] = tree
        return real

    def committed(self, staged: Iterable[Change]) -> None:
        found = {top: Changes() for top in outermost(self.view.write)}
        for change in staged:
            changes = next(found[top] for top in found if within(change.path, top))
            above, name = os.path.split(change.path)
            actions = changes.actions.setdefault(above.rstrip("/") + "/", {})
            if change.before:
                actions[name + "/" * change.before.folder] = DELETED
            if change.after:
                name += "/" * change.after.folder
                actions[name] = CHANGED if name in actions else CREATED
        for top, changes in found.items():
            self._write(top, changes)

    def _record(self) -> None:
        for top in outermost([*self._trees]):
            self._write(top, self._trees[top].look())

    def _write(self, top: str, changes: Changes) -> None:
        if changes.actions or changes.gaps:
            self._recorder.mark_shared(top)
            granted = next(root for root in self.view.write if within(top, root))
            record(self._call.account, self.view, granted, changes)
