"""Keeps the masks and the git guard of a running sandbox in place."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import replace

from oxios_policies.patterns import within_any
from oxios_sandbox import landlock_plan
from oxios_sandbox.appearing import Appearing
from oxios_sandbox.aside import exists, move_aside
from oxios_sandbox.git import copies
from oxios_sandbox.git.guard import Guard
from oxios_sandbox.init_handle import InitHandle
from oxios_sandbox.launcher import Launcher
from oxios_sandbox.masks import Masks
from oxios_sandbox.plan import Plan, masking, survey, without_layered
from oxios_sandbox.readset import ReadSet
from oxios_sandbox.spec import Spec


class Reconciler:
    """A mask is a mount on one file. Linux drops it when that file is replaced from outside the
    sandbox, as editors do, and a file that appears later has none.
    """

    def __init__(
        self,
        launcher: Launcher,
        init: InitHandle,
        spec: Spec,
        system: Sequence[str],
        first: Plan,
        *,
        persistent: bool,
    ):
        self._launcher = launcher
        self._init = init
        self._spec = spec
        self._system = system
        self._roots = first.roots
        self._masks = first.masks
        self._reads = first.reads
        self._last = first.last
        self._undone: list[str] = []
        self._warnings: list[str] = []
        self._lock = threading.Lock()
        self._closed = False
        # Commands that have begun and not been swept up after.
        self._commands = 0 if persistent else 1
        # Whether no guest has run since the repositories were last checked.
        self._checked = persistent
        self._appearing: Appearing | None = None
        self._git: Guard | None = None
        # A staged run changes nothing here, and its commit is checked.
        if first.masks.repositories and not spec.overlays:
            self._git = Guard(spec.view, spec.home_files.get(".gitconfig", b""))
            self._start_guard(first.copies)
            if persistent:
                self._git.rest()

    def begin(self) -> None:
        """Before each command of a persistent sandbox. A request to a running one is none."""
        with self._lock:
            self._commands += 1

    def restore(self, *, anew: bool) -> None:
        """The monitor, which serves every sandbox, must not wait for a survey that is under way."""
        if self._lock.acquire(blocking=anew):
            try:
                if not self._closed:
                    # A request may come just after its command has ended.
                    self._restore(anew and bool(self._commands))
            finally:
                self._lock.release()

    def sweep(self, *, ended: bool) -> tuple[str, ...]:
        """After a command or a request: undoes what no mask could prevent, and says what it was."""
        with self._lock:
            self._commands = max(self._commands - ended, 0)
            if self._git and not (self._closed or self._checked):
                self._checked = self.is_idle()
                refusals, warnings = self._git.finish(quiet=self._checked)
                self._undone += refusals
                self._warnings += warnings
            self._move_aside()
            undone, self._undone = tuple(self._undone), []
            return undone

    def warnings(self) -> tuple[str, ...]:
        """What the last `sweep` could not prevent."""
        with self._lock:
            warnings, self._warnings = tuple(self._warnings), []
            return warnings

    def close(self) -> None:
        """Once nothing in the sandbox is running."""
        with self._lock:
            if self._git and not self._closed:
                self._git.close()
            self._closed, self._appearing = True, None

    def is_idle(self) -> bool:
        if self._commands or not self._init.root:
            return False
        try:
            return not any(n.isdigit() and n != "1" for n in os.listdir(f"{self._init.root}/proc"))
        except OSError:
            return False

    def _move_aside(self) -> None:
        for path in filter(exists, self._masks.absent):
            self._undone.append(f"{path} is protected, and was created: {move_aside(path)}")

    def _start_guard(self, new: Sequence[copies.Copy]) -> None:
        if self._git and self._masks.repositories:
            root = self._init.handles[1] if new else -1
            self._git.start(self._masks.repositories, self._masks, new, root, self._init.mirrors)

    def _restore(self, anew: bool) -> None:
        """Puts back masks that were dropped. Raises SandboxError if it cannot.

        `anew` also masks what the patterns have come to match, as a fresh sandbox would. That is
        for the start of a command: one that is running may make its own `.git` and fill it.
        """
        # What has appeared while no guest was running is the user's own.
        adopt = anew and self._checked
        if anew:
            self._checked = False
        if self._git and anew:
            self._git.exchange(reset=True)
        elif self._git:
            self._git.follow()
        masks, reads = self._masks, self._reads
        new: list[copies.Copy] = []
        if anew and not reads.is_valid():
            # Or the survey would take it for the host's own, and protect it.
            self._move_aside()
            masks = survey(self._spec, self._system, reads := ReadSet())[1]
            masks = without_layered(masks, self._last)
            if self._git and self._init.root:
                masks, new = self._with_copies(masks, reads, self._git.copies, adopt)
        if self._init.root:
            self._mask(masks, new)
            if not anew:
                if not self._appearing:
                    self._appearing = Appearing(self._spec.view, self._roots, self._hide)
                self._appearing.follow()
        elif masks != self._masks:
            landlock_plan.amend(self._spec, self._system, self._init.scratch, self._roots, masks)
        self._masks, self._reads = masks, reads
        if adopt:
            self._start_guard(new)

    def _with_copies(
        self, masks: Masks, reads: ReadSet, old: list[copies.Copy], adopt: bool
    ) -> tuple[Masks, list[copies.Copy]]:
        folders = [copy.folder for copy in old]
        wanted = copies.plan(masks, reads)
        new = [copy for copy in wanted if not within_any(copy.folder, folders)]
        if new and not adopt:
            # So that the next command asks again.
            reads.invalidate()
            new = []
        # In a private copy, the review stands in for whatever mask it did not start with.
        protected = (
            p for p in masks.protected if p in self._masks.protected or not within_any(p, folders)
        )
        masks = replace(masks, protected=tuple(protected))
        return copies.masks_left(masks, new), new

    def _hide(self, paths: tuple[str, ...]) -> None:
        with self._lock:
            if not self._closed:
                self._mask(Masks(paths, (), ()), [])

    def _mask(self, masks: Masks, new: list[copies.Copy]) -> None:
        hidden, protected = self._init.unmasked(masks)
        if hidden or protected or new:
            lost = replace(masks, hidden=hidden, protected=protected)
            operations = masking(self._spec.view, self._roots, lost)
            self._launcher.amend(self._init, [*operations, *copies.operations(new)])
