"""The overlays of a sandbox that is sealed ahead of its staged run.

They start in a spare folder, and at the call change places with the stage's own, which are empty.
An overlay remembers each entry that was looked up in it, and never notices that the host has
replaced one. So it is used only if none of those has been touched since before it was mounted.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import PurePath

from oxios_policies.patterns import within_any
from oxios_sandbox import linux
from oxios_sandbox.descriptors import opened, try_lock
from oxios_sandbox.errors import Changed
from oxios_sandbox.git.disk import is_settled, signature_at
from oxios_sandbox.plan import Plan
from oxios_sandbox.spec import Overlay

_EXCHANGE = 2


class SpareOverlays:
    """Makes `home`, which is the caller's to remove. It is locked until `close`, as a stage is."""

    def __init__(self, plan: Plan, home: str) -> None:
        folders = [overlay.folder for overlay in plan.overlays]
        masks = plan.masks
        entered = {*folders, *masks.hidden, *masks.protected}
        entered |= {str(above) for path in entered for above in PurePath(path).parents}
        self._seen = {
            path: signature_at(path)
            for path in {*entered, *masks.pinned}
            if within_any(path, folders)
        }
        if not all(found and is_settled(found) for found in self._seen.values()):
            raise Changed("a staged folder has only just changed")
        self.overlays = Overlay.all_in(home, folders)
        os.mkdir(home, 0o700)
        with ExitStack() as held:
            if not try_lock(held.enter_context(opened(home, os.O_RDONLY | os.O_DIRECTORY))):
                raise Changed("the spare folder is being looked at as rubbish")
            for overlay in self.overlays:
                os.makedirs(overlay.upper)
                os.mkdir(overlay.work)
                os.chmod(overlay.upper, stat.S_IMODE(os.lstat(overlay.folder).st_mode))
            self._held = held.pop_all()

    def are_current(self) -> bool:
        return all(signature_at(path) == found for path, found in self._seen.items())

    def become(self, overlays: Sequence[Overlay]) -> None:
        for pair in zip(self.overlays, overlays, strict=True):
            ours, theirs = (os.fsencode(os.path.dirname(each.upper)) for each in pair)
            linux.syscall("renameat2", linux.AT_FDCWD, ours, linux.AT_FDCWD, theirs, _EXCHANGE)

    def close(self) -> None:
        self._held.close()
