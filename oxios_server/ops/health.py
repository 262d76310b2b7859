"""Whether a kernel takes work now, and the standard gRPC services that need no token."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import grpc
from google.protobuf import descriptor_pool

from oxios._shared.catalog import catalog
from oxios.errors import OxiosError
from oxios_server.ops import open_calls

_LOOK_SECONDS = 1


class Health:
    """Ready from `start` to `stop`, while the keys can be read and the store answers."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._store_answers = self._sound = True
        self._serving = False
        self._stopped = threading.Event()
        self._check: Callable[[], object] = lambda: None
        self._published = False

    def is_ready(self) -> bool:
        """Looks anew, since an idle kernel would not notice that its files are gone."""
        if self._serving:
            try:
                self._check()
                sound = True
            except OxiosError:
                sound = False
            with self._changed:
                self._sound = sound
                self._publish()
        return self._was_ready

    @property
    def _was_ready(self) -> bool:
        return self._store_answers and self._sound and self._serving

    def watch(self, check: Callable[[], object]) -> None:
        """`check` raises while the home's state is lost. The thread is for gRPC's Watch."""

        def look() -> None:
            while not self._stopped.wait(_LOOK_SECONDS):
                self.is_ready()

        self._check = check
        threading.Thread(target=look, name="oxios-health", daemon=True).start()

    def report_store(self, answers: bool) -> None:
        with self._changed:
            self._store_answers = answers
            self._publish()

    def start(self) -> None:
        with self._changed:
            self._serving = True
            self._publish()

    def stop(self) -> None:
        with self._changed:
            self._serving = False
            self._stopped.set()
            self._publish()

    def _publish(self) -> None:
        if self._published != self._was_ready:
            self._published = self._was_ready
            self._changed.notify_all()

    def _changes(self, context: grpc.ServicerContext) -> Iterator[bool]:
        """Whether it is ready, now and at each change, until the call ends."""
        over, told = threading.Event(), None

        def end() -> None:
            with self._changed:
                over.set()
                self._changed.notify_all()

        if not context.add_callback(end):
            return
        while True:
            with self._changed:
                while told == self._published and not over.is_set():
                    self._changed.wait()
                told = self._published
            if over.is_set():
                return
            yield told

    def add_services(self, server: grpc.Server) -> None:
        """Health and reflection tell only that a kernel is there, and what its protos are.

        gRPC's own HealthServicer sends while it holds a lock that the server's one polling thread
        also takes, so two watchers can hang the whole server.
        """
        from grpc_health.v1.health import SERVICE_NAME
        from grpc_health.v1.health_pb2 import HealthCheckRequest as Request
        from grpc_health.v1.health_pb2 import HealthCheckResponse as Response
        from grpc_reflection.v1alpha import reflection, reflection_pb2

        names = sorted({rpc.method.containing_service.full_name for rpc in catalog().values()})
        mirror = reflection.ReflectionServicer(
            [*names, SERVICE_NAME, reflection.SERVICE_NAME], cast(Any, _Symbols())
        )

        def status(ready: bool) -> Response:
            return Response(status=Response.SERVING if ready else Response.NOT_SERVING)

        def check(request: bytes, context: grpc.ServicerContext) -> Response:
            if Request.FromString(request).service not in ("", *names):
                context.abort(grpc.StatusCode.NOT_FOUND, "this kernel has no such service")
            return status(self.is_ready())

        def watch(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Response]:
            known = Request.FromString(next(requests, b"")).service in ("", *names)
            for ready in self._changes(context):
                yield status(ready) if known else Response(status=Response.SERVICE_UNKNOWN)

        def reflect(requests: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            parsed = map(reflection_pb2.ServerReflectionRequest.FromString, requests)
            return mirror.ServerReflectionInfo(parsed, context)

        services = {
            SERVICE_NAME: {"Check": open_calls.unary(check), "Watch": open_calls.stream(watch)},
            reflection.SERVICE_NAME: {"ServerReflectionInfo": open_calls.stream(reflect)},
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*each) for each in services.items()]
        )


class _Symbols:
    """Protobuf's pool, which by itself cannot say which file holds a method."""

    def __getattr__(self, name: str) -> Any:
        return getattr(descriptor_pool.Default(), name)

    def FindFileContainingSymbol(self, symbol: str) -> Any:
        pool = descriptor_pool.Default()
        try:
            return pool.FindFileContainingSymbol(symbol)
        except KeyError:
            return pool.FindMethodByName(symbol).containing_service.file
