"""Puts what sandboxes and transfers use into the audit log, where usage is summed from."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from oxios.errors import OxiosError
from oxios_server.core.account import Account
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core

REPORT_SECONDS = 10
# Less waits for a later record, so that idle sandboxes do not fill the log.
_NOTABLE_MICROSECONDS = 10_000


class Tally:
    """One sandbox's use. Each part of it is taken once, so none is ever counted twice."""

    def __init__(self, account: Account, read: Callable[[], dict[str, int]]) -> None:
        """`read` gives the totals so far, which only rise."""
        self.account = account
        self._read = read
        self._taken: dict[str, int] = {}
        self._lock = threading.Lock()

    def take(self, *, notable: bool = False) -> dict[str, int]:
        """What it has used since the last time, for the `used` of one of its account's records."""
        with self._lock:
            now, taken = self._read(), self._taken
            new = {kind: more for kind in now if (more := now[kind] - taken.get(kind, 0))}
            if (
                notable
                and new.keys() == {"cpu_microseconds"}
                and sum(new.values()) < _NOTABLE_MICROSECONDS
            ):
                return {}
            self._taken = now
        return new

    def report(self, *, notable: bool = False) -> None:
        # Not tried again, since a write that seems to have failed may have been made.
        with suppress(OxiosError):
            if used := self.take(notable=notable):
                self.account.record("usage", used=used)


class Tallies:
    """Those of this kernel's running sandboxes."""

    def __init__(self) -> None:
        self.running: set[Tally] = set()
        self._closed = threading.Event()

    @classmethod
    def open(cls, core: Core) -> Self:
        tallies = cls()
        core.on_close.callback(tallies._closed.set)
        threading.Thread(target=tallies._keep_time, name="oxios-usage", daemon=True).start()
        return tallies

    def report(self, reader: Caller | None = None) -> None:
        for tally in self.running.copy():
            if reader is None or reader.reaches(tally.account.caller.ids):
                tally.report(notable=True)

    def _keep_time(self) -> None:
        while not self._closed.wait(REPORT_SECONDS):
            self.report()


@contextmanager
def counting(account: Account, kind: str) -> Iterator[Callable[[bytes], bytes]]:
    """Gives a function to pass a transfer's data through. It counts however the transfer ends."""
    used = {kind: 0}

    def counted(data: bytes) -> bytes:
        used[kind] += len(data)
        return data

    try:
        yield counted
    finally:
        Tally(account, used.copy).report()
