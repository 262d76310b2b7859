"""Keeps the masks of a running sandbox in place.

A mask is a mount on one file. Linux drops it when that file is replaced from outside the sandbox,
as editors and `git config` do, and a file that appears later has none.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from oxios_sandbox import plan
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.evidence import Evidence
from oxios_sandbox.launcher import Launcher
from oxios_sandbox.masks import Masks, move_aside
from oxios_sandbox.plan import Plan
from oxios_sandbox.shell import Shell
from oxios_sandbox.spec import Spec


class Upkeep:
    def __init__(
        self, launcher: Launcher, shell: Shell, spec: Spec, system: Sequence[str], first: Plan
    ):
        self._launcher = launcher
        self._shell = shell
        self._spec = spec
        self._system = system
        self._roots = first.roots
        self._masks = first.masks
        self._evidence = first.evidence
        self._undone: list[str] = []
        self._warnings: list[str] = []
        self._lock = threading.Lock()
        self._closed = False

    def restore(self, *, anew: bool) -> None:
        """The monitor, which serves every sandbox, must not wait for a survey that is under way."""
        if self._lock.acquire(blocking=anew):
            try:
                if not self._closed:
                    self._restore(anew)
            finally:
                self._lock.release()

    def sweep(self) -> tuple[str, ...]:
        """Moves aside protected paths that have been created, and says what became of them."""
        with self._lock:
            self._move_aside()
            undone, self._undone = tuple(self._undone), []
            return undone

    def _move_aside(self) -> None:
        for path, new in move_aside(self._masks.absent):
            fate = f"it was renamed to {new}" if new else "it could not be moved; remove it"
            self._undone.append(f"{path} is protected, and was created: {fate}")

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def _restore(self, anew: bool) -> None:
        """Puts back masks that were dropped. Raises SandboxError if it cannot.

        `anew` also masks what the patterns have come to match, as a fresh sandbox would. That is
        for the start of a command: one that is running may make its own `.git` and fill it.
        """
        masks, evidence = self._masks, self._evidence
        if anew and not evidence.holds():
            # Or the survey would take it for the host's own, and protect it.
            self._move_aside()
            masks = plan.survey(self._spec, self._system, evidence := Evidence())[1]
        if not self._shell.root:
            if masks != self._masks:
                raise SandboxError("a file to hide or protect has appeared")
            self._evidence = evidence
            return
        hidden, protected = self._shell.unmasked(masks)
        if hidden or protected:
            operations = plan.masking(self._roots, Masks(hidden, protected, masks.pinned))
            self._launcher.amend(self._shell, list(operations))
        self._masks, self._evidence = masks, evidence

    def warnings(self) -> tuple[str, ...]:
        """What the last `sweep` could not prevent."""
        with self._lock:
            warnings, self._warnings = tuple(self._warnings), []
            return warnings
