"""Whether the host can take another run.

It is measured when someone asks, and never by a timer, so an idle kernel does nothing. Every first
run asks, so this reads /proc itself: importing psutil would take longer than the run.
"""

from __future__ import annotations

import os
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from oxios._shared import units
from oxios.errors import Unavailable
from oxios_server.core.caller import Caller
from oxios_server.core.home import Home
from oxios_server.runtime.quota import Quota
from oxios_server.settings.files import Group
from oxios_server.settings.reread import LastGood

_FRESH_SECONDS = 1
_RETRY_SECONDS = 2
_HISTORY = 3600
_SETTINGS = Group("resources.toml", needs_version=False)


@dataclass(frozen=True)
class Sample:
    milliseconds: int
    load: float
    memory_available: int
    disk_free: int
    disk_total: int
    sandboxes: int


@dataclass(frozen=True)
class Thresholds:
    """0 turns off one of the first three."""

    max_load: float = 32
    min_memory: int = 128 << 20
    min_disk: int = 32 << 20
    max_sandboxes: int = 256
    max_sandboxes_per_tree: int = 128

    def passed_by(self, sample: Sample) -> Iterator[str]:
        if 0 < self.max_load < sample.load:
            yield f"the load is {sample.load:.3g} for each core, over max_load {self.max_load:g}"
        for name, free, least in (
            ("memory", sample.memory_available, self.min_memory),
            ("disk", sample.disk_free, self.min_disk),
        ):
            if free < least:
                show = units.show_size
                yield f"{show(free)} of {name} is free, under min_{name} {show(least)}"


def read_thresholds(home: Home) -> Thresholds:
    if not (document := _SETTINGS.read(home)):
        return Thresholds()
    from oxios_server.runtime.thresholds import Given
    from oxios_server.settings import schema

    return Thresholds(**schema.load(Given, document).model_dump(exclude_none=True))


def load_of(loadavg: str, cores: int) -> float:
    """The average alone would go on refusing for a minute after the load has gone."""
    average, _, _, threads, _ = loadavg.split()
    return min(float(average), int(threads.partition("/")[0])) / cores


class LoadMonitor:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._history: deque[Sample] = deque(maxlen=_HISTORY)
        self._settings = LastGood[Thresholds]()
        self._thresholds = Thresholds()
        self._stale_at = 0.0
        self._overloads: list[str] = []
        self._room = Quota("sandboxes", per_tree=0, in_all=0)

    def sample(self) -> Sample:
        with self._lock:
            if time.monotonic() >= self._stale_at:
                read = partial(read_thresholds, self._home)
                thresholds = self._thresholds = self._settings.read("", read, Thresholds())
                self._history.appendleft(self._measure())
                self._overloads = list(thresholds.passed_by(self._history[0]))
                self._room.in_all = thresholds.max_sandboxes
                self._room.per_tree = thresholds.max_sandboxes_per_tree
                self._stale_at = time.monotonic() + _FRESH_SECONDS
            return self._history[0]

    def history(self) -> list[Sample]:
        """The latest first."""
        self.sample()
        with self._lock:
            return list(self._history)

    def thresholds(self) -> Thresholds:
        self.overloads()
        return self._thresholds

    def overloads(self) -> list[str]:
        if time.monotonic() >= self._stale_at:
            self.sample()
        return self._overloads

    def admit(self) -> None:
        if reasons := self.overloads():
            raise Unavailable(
                f"the host is overloaded: {'; '.join(reasons)}",
                remedy="try again shortly, or change the threshold in the home's resources.toml",
                retry_after=_RETRY_SECONDS,
            )

    def count_sandbox(self, caller: Caller) -> Callable[[], None]:
        """Admits one. Returns what counts it out again."""
        self.admit()
        return self._room.take(caller)

    def _measure(self) -> Sample:
        memory = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/meminfo").read_text()))
        disk = shutil.disk_usage(self._home.path)
        return Sample(
            milliseconds=int(time.time() * 1000),
            load=load_of(Path("/proc/loadavg").read_text(), os.cpu_count() or 1),
            memory_available=int(memory["MemAvailable"]) << 10,
            disk_free=disk.free,
            disk_total=disk.total,
            sandboxes=self._room.total,
        )
