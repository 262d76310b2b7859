"""Masks the files that appear in a running sandbox's read-only folders.

In a writable one, the guest may have made the file, and would lose the use of it. Nothing that
Linux tells an ordinary user says who that was.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from oxios_policies.patterns import within, within_any
from oxios_sandbox import masks
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.spec import View

# A file may go before its mask is on, as an editor's swap file does.
_ATTEMPTS = 8
# A tree that has to be walked is left alone for this many times as long as that took.
_PATIENCE = 20


class Appearing:
    """`hide` masks the paths that have no mask yet. It is called from another thread."""

    def __init__(
        self, view: View, roots: dict[str, bool], hide: Callable[[tuple[str, ...]], None]
    ) -> None:
        self._view, self._hide = view, hide
        self._roots = [root for root, writable in roots.items() if not writable]
        self._patterns = [
            pattern
            for pattern in view.hide
            if any(within(pattern.base, r) or within(r, pattern.base) for r in self._roots)
        ]
        self._thread: threading.Thread | None = None
        self._due = 0.0
        self._failures: list[str] = []

    def follow(self) -> None:
        """Starts a look, and does not wait for it. Raises if looks keep failing in the same way."""
        if not self._patterns or (self._thread and self._thread.is_alive()):
            return
        if len(self._failures) >= _ATTEMPTS:
            raise SandboxError(self._failures[0])
        if time.monotonic() >= self._due:
            self._thread = threading.Thread(target=self._look, name="oxios-masks", daemon=True)
            self._thread.start()

    def _look(self) -> None:
        start = time.thread_time()
        try:
            found = masks.matching(self._patterns, self._roots)
            self._hide(tuple(path for path in found if not within_any(path, self._view.write)))
            self._failures = []
        except Exception as error:
            self._failures = [str(error)] * (self._failures.count(str(error)) + 1)
        self._due = time.monotonic() + _PATIENCE * (time.thread_time() - start)
