"""Starts what the configuration asks for."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oxios_server.config import Config
from oxios_server.gate.watching import Watcher
from oxios_server.health import Health

if TYPE_CHECKING:
    from oxios_server.certificates import Certificates
    from oxios_server.runs.load import Gauge


@dataclass
class Observers:
    watchers: list[Watcher] = field(default_factory=list)
    metrics_address: str | None = None


def start(
    stack: ExitStack,
    config: Config,
    health: Health,
    gauge: Gauge,
    certificates: Certificates | None,
) -> Observers:
    started = Observers()
    if config.traces:
        from oxios_server.observe.traces import Tracer

        tracer = Tracer(config.traces)
        stack.callback(tracer.close)
        started.watchers.append(tracer.watch)
    if config.metrics:
        from oxios_server.observe.metrics import Metrics
        from oxios_server.observe.probes import Probes

        metrics = Metrics()
        metrics.show("oxios_ready", "1 while the kernel takes work.", lambda: health.ready)
        metrics.show("oxios_sandboxes", "Sandboxes in use.", lambda: gauge.sample().sandboxes)
        metrics.show(
            "oxios_overloaded",
            "1 while new runs are refused for load, memory or disk.",
            lambda: bool(gauge.overloads()),
        )
        if certificates:
            metrics.show(
                "oxios_certificate_expiry_timestamp_seconds",
                "When the kernel's TLS certificate expires.",
                certificates.current_expiry,
            )
        probes = Probes(config.metrics, metrics.registry, lambda: health.ready)
        stack.callback(probes.close)
        started.watchers.append(metrics.watch)
        started.metrics_address = probes.address
    return started
