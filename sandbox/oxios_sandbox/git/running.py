"""The guests that may still be running, and so may yet undo what a survey sees."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

from oxios_policies.patterns import within_any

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


def overlaps(baseline: Baseline, roots: tuple[str, ...]) -> bool:
    theirs = baseline.survey.reviewer.roots
    return any(within_any(a, roots) or within_any(b, theirs) for a in theirs for b in roots)


def programs(roots: tuple[str, ...]) -> set[str]:
    """What those in these folders could make git run again. Others have no say here."""
    return {path for each in now() if overlaps(each, roots) for path in each.programs}
