"""Rations the records of callers that have no live token, so that they cannot fill the disk."""

from __future__ import annotations

import threading
from dataclasses import dataclass

BURST = 200
SECONDS_EACH = 60


@dataclass
class _Ration:
    left: float
    at: float
    passed_over: int = 0


class Rationing:
    """Each minted token has a ration, and strangers share one, so noise hides nothing else."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rations: dict[str, _Ration] = {}

    def allow(self, tree: str, now: float) -> int | None:
        """None if this refusal is only to be counted. Otherwise how many were, since the last."""
        with self._lock:
            ration = self._rations.setdefault(tree, _Ration(BURST, now))
            ration.left = min(BURST, ration.left + (now - ration.at) / SECONDS_EACH)
            ration.at = now
            if ration.left < 1:
                ration.passed_over += 1
                return None
            ration.left -= 1
            count, ration.passed_over = ration.passed_over, 0
            return count

    def unreported(self) -> dict[str, int]:
        with self._lock:
            return {tree: r.passed_over for tree, r in self._rations.items() if r.passed_over}
