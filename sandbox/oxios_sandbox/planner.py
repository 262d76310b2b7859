"""Gives each spec its plan, and works a plan out again only when its evidence has changed."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace

from oxios_sandbox import landlock_plan, layout, plan
from oxios_sandbox.plan import Plan
from oxios_sandbox.spec import Spec
from oxios_sandbox.wire import Message

_REMEMBERED = 128
# Each pin is held open by the kernel while a sandbox waits.
_MAX_PINS = 32


@dataclass(frozen=True)
class Recipe:
    plan: Plan
    # All that init is told.
    sealing: Message
    # Sandboxes with the same key can stand in for each other. Empty if none can be made ahead.
    key: str = ""


class Planner:
    def __init__(self) -> None:
        self.system = [os.path.realpath(path) for path in layout.system_paths()]
        self._lock = threading.Lock()
        self._known: dict[Hashable, Recipe] = {}

    def without_namespaces(self, spec: Spec, scratch: str, *, shared: bool) -> Recipe:
        steps = landlock_plan.without_namespaces(spec, self.system, scratch)
        return Recipe(replace(steps, persistent=shared), _sealing(spec, steps, shared))

    def with_namespaces(self, spec: Spec, *, shared: bool) -> Recipe:
        if shared or spec.listeners or spec.overlays:
            steps = plan.with_namespaces(spec, self.system)
            return Recipe(replace(steps, persistent=shared), _sealing(spec, steps, shared))
        asked = (*vars(spec.view).values(), *vars(spec.limits).values(), spec.assets, spec.hosts)
        asked += tuple(spec.home_files.items())
        if (known := self._known.get(asked)) and known.plan.evidence.holds():
            return known
        recipe = self._repeatable(spec)
        with self._lock:
            self._known[asked] = recipe
            if len(self._known) > _REMEMBERED:
                del self._known[next(iter(self._known))]
        return recipe

    def _repeatable(self, spec: Spec) -> Recipe:
        steps = plan.with_namespaces(spec, self.system)
        sealing = _sealing(spec, steps, False)
        if len(steps.masks.pinned) > _MAX_PINS:
            return Recipe(steps, sealing)
        held = (*steps.sources.values(), *steps.masks.pinned, *(last[1] for last in steps.last))
        held += tuple(f"{c.folder}/{name}" for c in steps.copies for name, _ in c.shared)
        files = [*map(steps.evidence.status, held)]
        # A sandbox has its own copy of each submodule's `.git` file.
        leads = steps.masks.repositories and sorted(steps.masks.repositories.pointers.items())
        return Recipe(steps, sealing, json.dumps([sealing, files, leads]))


def _sealing(spec: Spec, steps: Plan, shared: bool) -> Message:
    return {
        "operations": steps.operations,
        "rules": steps.rules,
        "last": steps.last,
        **steps.extra,
        "listeners": spec.listeners,
        "processes": spec.limits.processes + 1,
        "shared": shared,
        "assets": spec.assets,
        "memory_bytes": spec.limits.memory_bytes,
    }
