"""A /tmp that outlasts sandboxes, so that several can have the same one."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from oxios_sandbox import wire
from oxios_sandbox.errors import Changed
from oxios_sandbox.pool import Pool
from oxios_sandbox.spec import TmpMount

_ANSWER_SECONDS = 60


class SharedTmp:
    """It is the scratch space of an init that never gets a guest, and goes with that init."""

    def __init__(self, pool: Pool, size: int) -> None:
        self._pool, self._size = pool, size
        self._init = pool.take_bare()
        self._lock = threading.Lock()
        self._closed = False
        try:
            with self.mount():
                pass
        except BaseException:
            self.close()
            raise

    @contextmanager
    def mount(self, *, throwaway: bool = False) -> Iterator[TmpMount]:
        """For the spec of one sandbox, which must be opened within the block."""
        with self._lock:
            reply, fds = None, list[int]()
            if not self._closed:
                self._init.send({"lend_tmp": self._size})
                if wire.readable(self._init.control.fileno(), _ANSWER_SECONDS):
                    reply, fds = wire.receive_reply(self._init.control)
        try:
            if not (reply and "lent" in reply and (fds or self._init.scratch)):
                self.close()
                raise Changed("the shared /tmp has ended", "share another")
            folder = self._init.scratch and f"{self._init.scratch}/tmp"
            yield TmpMount(fds[0] if fds else -1, folder, throwaway)
        finally:
            for fd in fds:
                os.close(fd)

    @property
    def ended(self) -> bool:
        with self._lock:
            return self._closed or self._init.has_ended()

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._pool.retire(self._init)
