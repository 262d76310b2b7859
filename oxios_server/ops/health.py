"""Whether a kernel takes work now, and the standard gRPC services that need no token."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

import grpc
from google.protobuf import descriptor_pool

from oxios._shared.catalog import catalog
from oxios.errors import OxiosError

_THREADS = 32
_LOOK_SECONDS = 1


class Health:
    """Ready from `start` to `stop`, while the keys can be read and the store answers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._store_answers = self._sound = True
        self._serving = False
        self._stopped = threading.Event()
        self._check: Callable[[], object] = lambda: None
        self._publish: Callable[[], None] = lambda: None

    def is_ready(self) -> bool:
        """Looks anew, since an idle kernel would not notice that its files are gone."""
        if self._serving:
            try:
                self._check()
                sound = True
            except OxiosError:
                sound = False
            with self._lock:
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
        with self._lock:
            self._store_answers = answers
            self._publish()

    def start(self) -> None:
        with self._lock:
            self._serving = True
            self._publish()

    def stop(self) -> None:
        with self._lock:
            self._serving = False
            self._stopped.set()
            self._publish()

    def add_services(self, server: grpc.Server) -> None:
        """Health and reflection tell only that a kernel is there, and what its protos are."""
        from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

        names = sorted({rpc.method.containing_service.full_name for rpc in catalog().values()})
        checks, statuses = health.HealthServicer(), health_pb2.HealthCheckResponse
        published: bool | None = None

        def publish() -> None:
            nonlocal published
            if published != self._was_ready:
                published = self._was_ready
                for name in ("", *names):
                    checks.set(name, statuses.SERVING if published else statuses.NOT_SERVING)

        with self._lock:
            self._publish = publish
            publish()
        mirror = reflection.ReflectionServicer(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], cast(Any, _Symbols())
        )
        cast(Any, checks).Check = partial(self._answer, checks.Check)
        _set_apart(checks, "Check", "Watch")
        _set_apart(mirror, "ServerReflectionInfo")
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(mirror, server)  # type: ignore[no-untyped-call]

    def _answer(self, check: Callable[..., object], *call: object) -> object:
        self.is_ready()
        return check(*call)


def _set_apart(servicer: object, *methods: str) -> None:
    """Gives them threads of their own, or strangers could hold all those that calls need."""
    threads = ThreadPoolExecutor(_THREADS, "oxios-open")
    for name in methods:
        method: Any = partial(getattr(servicer, name))
        vars(method).update(vars(method.func), experimental_thread_pool=threads)
        setattr(servicer, name, method)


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
