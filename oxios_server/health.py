"""Whether a kernel takes work now, and the standard gRPC services that need no token."""

from __future__ import annotations

import threading
from collections.abc import Callable

import grpc

from oxios._catalog import catalog


class Health:
    """Ready while its store answers, until it starts to stop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._store_answers = True
        self._stopping = False
        self._publish: Callable[[], None] = lambda: None

    @property
    def ready(self) -> bool:
        return self._store_answers and not self._stopping

    def report_store(self, answers: bool) -> None:
        with self._lock:
            self._store_answers = answers
            self._publish()

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            self._publish()

    def add_services(self, server: grpc.Server) -> None:
        """Health and reflection tell only that a kernel is there, and what its protos are."""
        from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        from grpc_reflection.v1alpha import reflection

        names = sorted({rpc.method.containing_service.full_name for rpc in catalog().values()})
        checks, statuses = health.HealthServicer(), health_pb2.HealthCheckResponse
        published: bool | None = None

        def publish() -> None:
            nonlocal published
            if published != self.ready:
                published = self.ready
                for name in ("", *names):
                    checks.set(name, statuses.SERVING if published else statuses.NOT_SERVING)

        with self._lock:
            self._publish = publish
            publish()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
