"""A sandbox's files, as the file tools see them from inside it.

The sandbox enforces its own view. What is here only has a mask refuse in words, where a command
would find an empty file or a bare errno, and has a refusal come before any change.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from oxios_policies.patterns import Pattern, within, within_any
from oxios_sandbox import layout, linked_masks, trees
from oxios_sandbox.errors import NoSpace, PathRefused
from oxios_sandbox.inside.mounts import HIDDEN
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import Spec, View

# (a path on the host, where a guest has it).
Places = Sequence[tuple[str, str]]
# Asks the kernel for so many bytes, and gives the reason if they are refused.
Ask = Callable[[int], str]
_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")


def outline(spec: Spec, own: Sequence[str], *, anywhere: bool) -> dict[str, Any]:
    """In the kernel: the arguments of GuestFiles. No host path is in them that a guest lacks.

    `own` are more of its folders for writing. With `anywhere`, its mounts alone decide on that.
    """
    view = spec.view
    granted = [(root, view.shown(root)) for root in (*view.read, *view.write, *view.toolchains)]
    places = [*granted, *spec.mounts]
    system = [] if spec.has_image else [(path, path) for path in (*layout.SYSTEM, "/etc")]
    writable = [(real, shown) for real, shown in places if within_any(real, view.write)]
    hide = linked_masks.hidden(view.hide, view.ever_granted, view.volume)
    return {
        "hide": [*_placed(hide, [*places, *system])],
        "protect": [*_placed(linked_masks.protected(view.protect, view.volume), writable)],
        "roots": [*(shown for _, shown in places), *own, *_SCRATCH],
        "write": ["/"] if anywhere else [*(shown for _, shown in writable), *own, *_SCRATCH],
        "granted": {shown: within_any(real, view.write) for real, shown in granted},
    }


def _placed(patterns: Sequence[Pattern], places: Places) -> Iterator[tuple[Any, ...]]:
    for real, shown in dict.fromkeys(places):
        for pattern in patterns:
            if within(pattern.base, real):
                yield shown + pattern.base[len(real) :], pattern.parts, False, pattern.exceptions
            else:
                for at in pattern.walk(real):
                    yield shown, pattern.parts[at:], False, pattern.exceptions


def _need_room(
    ask: Ask, why: str, uncounted: Sequence[str], real: str, size: int, added: bool = False
) -> None:
    scratch = os.lstat(trees.nearest(real)).st_dev == os.stat("/dev/shm").st_dev
    if scratch or within_any(real, uncounted):
        return
    if why or ((growth := trees.growth(real, size, added)) > 0 and (why := ask(growth))):
        raise NoSpace(real, why=why)


class GuestFiles(Files):
    def __init__(
        self,
        ask: Ask,
        cwd: str,
        hide: Sequence[tuple[Any, ...]],
        protect: Sequence[tuple[Any, ...]],
        roots: Sequence[str],
        write: Sequence[str],
        granted: dict[str, bool],
        room: tuple[str, Sequence[str]] | None = None,
        read: Sequence[str] = ("/",),
    ) -> None:
        """`room` is why it may not write at all, if so, and the paths that do not count."""
        # This process is a copy of init, which no guest may look into.
        own = ((f"/proc/{os.getpid()}",), (HIDDEN,))
        hidden, protected = (tuple(Pattern(*p) for p in each) for each in ((*hide, *own), protect))
        super().__init__(View(cwd, tuple(read), tuple(write), hide=hidden, protect=protected))
        if room:
            self.need_room = partial(_need_room, ask, *room)
        self.roots = tuple(roots)
        self._granted = granted
        # The git guard runs around this process, as around any command.
        self.repositories = None
        self._protect = protected

    def _out_of_reach(self) -> tuple[tuple[str, ...], tuple[Pattern, ...]]:
        return (), self.view.hide

    def check(self, real: str, *, write: bool = False) -> None:
        if write:
            held = [writable for root, writable in self._granted.items() if within(real, root)]
            if held and not any(held):
                raise PathRefused(f"cannot write {real}: it is not granted", real, write=True)
            if not within_any(real, self.view.write) or within(real, "/sys"):
                message = f"cannot write {real}: it is read-only in this sandbox"
                raise PathRefused(message, real, write=True, masked=True)
        super().check(real, write=write)
