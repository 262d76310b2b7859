"""Limits the records of callers that have no live token, so that they cannot fill the disk."""

from __future__ import annotations

import threading
from dataclasses import dataclass

BURST = 200
SECONDS_EACH = 60


@dataclass
class _Bucket:
    left: float
    at: float
    passed_over: int = 0


class RateLimit:
    """Each minted token has a bucket, and strangers share one, so noise hides nothing else."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._buckets: dict[str, _Bucket] = {}

    def allow(self, tree: str, now: float) -> int | None:
        """None if this refusal is only to be counted. Otherwise how many were, since the last."""
        with self._lock:
            bucket = self._buckets.setdefault(tree, _Bucket(BURST, now))
            bucket.left = min(BURST, bucket.left + (now - bucket.at) / SECONDS_EACH)
            bucket.at = now
            if bucket.left < 1:
                bucket.passed_over += 1
                return None
            bucket.left -= 1
            count, bucket.passed_over = bucket.passed_over, 0
            return count

    def unreported(self) -> dict[str, int]:
        with self._lock:
            return {tree: r.passed_over for tree, r in self._buckets.items() if r.passed_over}
