"""The guests that may still be running, and so may yet undo what a survey sees."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

from oxios_policies.patterns import within_any

if TYPE_CHECKING:
    from oxios_sandbox.git.baseline import Baseline

Roots = tuple[str, ...]
baselines: weakref.WeakKeyDictionary[Baseline, None] = weakref.WeakKeyDictionary()


def now() -> list[Baseline]:
    """Any thread may be changing `baselines`."""
    own = [baseline for reference in baselines.keyrefs() if (baseline := reference())]
    return [each for baseline in own for each in (baseline, *baseline.inherited)]


def near(scope: Roots) -> list[Baseline]:
    """Those in other workspaces have no say in this one."""
    return [each for each in now() if shared(each.survey.scope, scope)]


def since_ns(among: Iterable[Baseline]) -> int:
    """When the oldest of them started."""
    return min([time.time_ns(), *(baseline.since_ns for baseline in among)])


def shared(one: Roots, other: Roots) -> Roots:
    both = (root for root in {*one, *other} if within_any(root, one) and within_any(root, other))
    return tuple(sorted(both))


def programs(scope: Roots) -> set[str]:
    """What they could make git run again."""
    return {path for each in near(scope) for path in each.programs}
