"""The guests that may still be running, and so may yet undo what a survey sees."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oxios_sandbox.git.baseline import Baseline

# Oldest first.
baselines: weakref.WeakKeyDictionary[Baseline, None] = weakref.WeakKeyDictionary()


def now() -> list[Baseline]:
    """Any thread may be changing `baselines`."""
    return [baseline for reference in baselines.keyrefs() if (baseline := reference())]


def since_ns(among: Iterable[Baseline]) -> int:
    """When the oldest of them started."""
    return min([time.time_ns(), *(baseline.since_ns for baseline in among)])


def programs() -> set[str]:
    """What git would have run when they started."""
    return {path for baseline in now() for path in baseline.programs}
