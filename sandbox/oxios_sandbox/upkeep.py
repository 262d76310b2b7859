"""Keeps the masks of a running sandbox in place.

A mask is a mount on one file. Linux drops it when that file is replaced from outside the sandbox,
as editors and `git config` do, and a file that appears later has none.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from oxios_sandbox import layout, plan
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.linux import open_exact
from oxios_sandbox.masks import Masks
from oxios_sandbox.plan import Plan
from oxios_sandbox.pool import Pool, Shell
from oxios_sandbox.spec import Spec


class Upkeep:
    def __init__(self, pool: Pool, shell: Shell, spec: Spec, system: Sequence[str], first: Plan):
        self._pool = pool
        self._shell = shell
        self._spec = spec
        self._system = system
        self._roots = first.roots
        self._masks = first.masks

    def restore(self, *, anew: bool) -> None:
        """Puts back masks that were dropped. Raises SandboxError if it cannot.

        `anew` also masks what the patterns have come to match, as a fresh sandbox would. That is
        for the start of a command: one that is running may make its own `.git` and fill it.
        """
        masks = plan.survey(self._spec, self._system)[1] if anew else self._masks
        if not self._shell.root:
            if masks != self._masks:
                raise SandboxError("a file to hide or protect has appeared")
            return
        hidden = tuple(path for path in masks.hidden if self._exposed(path, hide=True))
        protected = tuple(path for path in masks.protected if self._exposed(path, hide=False))
        if hidden or protected:
            operations = plan.masking(self._roots, Masks(hidden, protected, masks.pinned))
            self._pool.amend(self._shell, list(operations))
        self._masks = masks

    def _exposed(self, path: str, *, hide: bool) -> bool:
        root = self._shell.handles[1]
        try:
            fd = open_exact(path.lstrip("/"), os.O_PATH | os.O_NOFOLLOW, beneath=root)
        except (FileNotFoundError, PermissionError):
            # Gone, or closed off for now. It is looked at again at the next check.
            return False
        try:
            if not hide:
                return not os.fstatvfs(fd).f_flag & os.ST_RDONLY
            covers = (os.lstat(self._shell.root + path) for path in ("/dev/null", layout.EMPTY))
            return not any(os.path.samestat(os.fstat(fd), cover) for cover in covers)
        finally:
            os.close(fd)
