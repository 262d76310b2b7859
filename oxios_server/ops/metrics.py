"""Prometheus metrics. Labels are tool names and error reasons, so their number is bounded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import prometheus_client as prometheus

from oxios.errors import OxiosError
from oxios_server.core.gate.record import Ending

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._calls = prometheus.Counter(
            "oxios_calls", "Calls that have ended.", ["tool", "status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "oxios_call_seconds",
            "How long calls took.",
            ["tool"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._running = prometheus.Gauge(
            "oxios_calls_in_progress", "Calls that have not ended.", ["tool"], registry=registry
        )

    def show(self, name: str, description: str, read: Callable[[], float]) -> None:
        """A gauge that is read at each scrape."""

        def value() -> float:
            try:
                return read()
            except (OxiosError, OSError):
                return float("nan")

        prometheus.Gauge(name, description, registry=self.registry).set_function(value)

    def watch(self, tool: str, traceparent: str) -> _Counted:
        self._running.labels(tool).inc()
        return _Counted(self, tool)

    def _count(self, tool: str, ending: Ending) -> None:
        self._running.labels(tool).dec()
        self._calls.labels(tool, ending.status).inc()
        self._seconds.labels(tool).observe(ending.seconds)


@dataclass
class _Counted:
    metrics: Metrics
    tool: str
    traceparent: str = ""

    def end(self, ending: Ending) -> None:
        self.metrics._count(self.tool, ending)
