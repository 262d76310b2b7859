"""Sandboxes made ahead of need. Each is used once, and only if it is as good as a new one.

A bare one has its namespaces and the system's folders. Once a plan has been used twice, some are
also sealed with it ahead. The plan is still worked out at each call, and compared.
"""

from __future__ import annotations

import os
import queue
import select
import threading
import time
from collections import deque
from contextlib import suppress

from oxios_sandbox.errors import SandboxError
from oxios_sandbox.launcher import Launcher
from oxios_sandbox.plan import Plan
from oxios_sandbox.shell import Shell
from oxios_sandbox.wire import Message

_MAX_SEALED = 8
_MAX_PINS = 32
# Long enough for a reply to reach its caller before the clearing up competes with it.
_DELAY_SECONDS = 0.002


class Pool:
    """`warm` is how many to keep of each sort."""

    def __init__(self, launcher: Launcher, warm: int) -> None:
        self.launcher = launcher
        self._warm = warm
        self._lock = threading.Lock()
        self._bare: deque[Shell] = deque()
        self._sealed: list[Shell] = []
        self._recent: deque[Message] = deque(maxlen=2 * _MAX_SEALED)
        self._retired: queue.SimpleQueue[tuple[Shell, Plan | None] | None] = queue.SimpleQueue()
        # Linux signals here when anything is mounted or unmounted.
        self._mountinfo = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._mounts = select.poll()
        self._mounts.register(self._mountinfo, select.POLLPRI)
        self._etc_version = os.stat("/etc").st_mtime_ns
        self._keeper = threading.Thread(target=self._keep, name="oxios-pool", daemon=True)
        self._keeper.start()

    def take_bare(self) -> Shell:
        with self._lock:
            self._drop_stale()
            return self._bare.popleft() if self._bare else self.launcher.order()

    def take_sealed(self, sealing: Message, plan: Plan) -> Shell | None:
        """One that is ready for a command, if there is one."""
        while True:
            with self._lock:
                self._drop_stale()
                if not (shell := next((s for s in self._sealed if s.sealing == sealing), None)):
                    return None
                self._sealed.remove(shell)
            with suppress(SandboxError):
                shell.await_sealed()
                if shell.is_current(plan):
                    return shell
            self.retire(shell)

    def retire(self, shell: Shell, repeatable: Plan | None = None) -> None:
        """Ends a sandbox, and makes up the numbers. Does not wait."""
        self._retired.put((shell, repeatable))

    def drop_all(self) -> None:
        with self._lock:
            self._drop_all()

    def close(self) -> None:
        self._warm = 0
        self._retired.put(None)
        self._keeper.join()
        self.drop_all()
        self.launcher.close()
        os.close(self._mountinfo)

    def _drop_stale(self) -> None:
        etc_version = os.stat("/etc").st_mtime_ns
        if self._mounts.poll(0) or etc_version != self._etc_version:
            self._etc_version = etc_version
            self._drop_all()

    def _drop_all(self) -> None:
        for shell in (*self._bare, *self._sealed):
            self.launcher.release(shell)
        self._bare.clear()
        self._sealed.clear()

    def _keep(self) -> None:
        while retired := self._retired.get():
            if self._retired.empty():
                time.sleep(_DELAY_SECONDS)
            # A sandbox that cannot be made now is made, or fails aloud, when it is asked for.
            with suppress(SandboxError, OSError):
                self._replace(*retired)
            self.launcher.release(retired[0])

    def _replace(self, used: Shell, plan: Plan | None) -> None:
        sealing = used.sealing
        with self._lock:
            self._drop_stale()
            if plan and sealing and self._warm and len(plan.masks.pinned) <= _MAX_PINS:
                if sealing in self._recent:
                    ready = sum(shell.sealing == sealing for shell in self._sealed)
                    # At least one for each that was used, so that the number follows demand.
                    for _ in range(max(1, self._warm - ready)):
                        self._seal_one(sealing, plan)
                else:
                    self._recent.append(sealing)
            while len(self._bare) < self._warm:
                self._bare.append(self.launcher.order())

    def _seal_one(self, sealing: Message, plan: Plan) -> None:
        shell = self.launcher.order()
        try:
            shell.seal_ahead(sealing, plan.masks)
        except OSError:
            self.launcher.release(shell)
            raise
        self._sealed.append(shell)
        if len(self._sealed) > _MAX_SEALED:
            self.launcher.release(self._sealed.pop(0))
