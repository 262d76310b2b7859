"""Starts what the configuration asks for."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oxios_server.config import Config
from oxios_server.core.gate.record import Watcher
from oxios_server.ops.health import Health

if TYPE_CHECKING:
    from oxios_server.ops.certificates import Certificates
    from oxios_server.runtime.load import LoadMonitor


@dataclass
class Observers:
    watchers: list[Watcher] = field(default_factory=list)
    metrics_address: str | None = None


def start(
    stack: ExitStack,
    config: Config,
    health: Health,
    load: LoadMonitor,
    certificates: Certificates | None,
) -> Observers:
    started = Observers()
    if config.traces:
        from oxios_server.ops.traces import Tracer

        tracer = Tracer(config.traces)
        stack.callback(tracer.close)
        started.watchers.append(tracer.watch)
    if config.metrics:
        from oxios_server.ops.metrics import Metrics
        from oxios_server.ops.probes import Probes

        metrics = Metrics()
        metrics.show("oxios_ready", "1 while the kernel takes work.", health.is_ready)
        metrics.show("oxios_sandboxes", "Sandboxes in use.", lambda: load.sample().sandboxes)
        metrics.show(
            "oxios_overloaded",
            "1 while new runs are refused for load, memory or disk.",
            lambda: bool(load.overloads()),
        )
        if certificates:
            metrics.show(
                "oxios_certificate_expiry_timestamp_seconds",
                "When the kernel's TLS certificate expires.",
                certificates.current_expiry,
            )
        probes = Probes(config.metrics, metrics.registry, health.is_ready)
        stack.callback(probes.close)
        started.watchers.append(metrics.watch)
        started.metrics_address = probes.address
    return started
