"""Handlers for the gRPC methods that take no token, so that anyone could stall them.

Each method has threads of its own. Once too many of those wait for their clients, a new call
cancels the one that has waited longest, and so always finds a thread.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

MOST_WAITING = 128
_THREADS = MOST_WAITING + 16


class _Waiting:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The oldest first.
        self._calls: dict[grpc.ServicerContext, None] = {}

    @contextmanager
    def on(self, context: grpc.ServicerContext) -> Iterator[None]:
        with self._lock:
            self._calls[context] = None
            if len(self._calls) > MOST_WAITING:
                del self._calls[oldest := next(iter(self._calls))]
                oldest.cancel()
        try:
            yield
        finally:
            with self._lock:
                self._calls.pop(context, None)


def unary(answer: Callable[[bytes, grpc.ServicerContext], Any]) -> Any:
    """The request is taken as a stream, or gRPC would wait for it out of sight."""
    waiting = _Waiting()

    def handle(requests: Iterator[bytes], context: grpc.ServicerContext) -> Any:
        with waiting.on(context):
            request = next(requests, b"")
        return answer(request, context)

    return grpc.stream_unary_rpc_method_handler(_set_apart(handle), None, _serialized)


def stream(answer: Callable[[Iterator[bytes], grpc.ServicerContext], Iterator[Any]]) -> Any:
    """A stream counts as waiting for as long as it is open."""
    waiting = _Waiting()

    def handle(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
        with waiting.on(context):
            yield from answer(requests, context)

    return grpc.stream_stream_rpc_method_handler(_set_apart(handle), None, _serialized)


def _set_apart(handle: Callable[..., Any]) -> Callable[..., Any]:
    vars(handle).update(experimental_thread_pool=ThreadPoolExecutor(_THREADS, "oxios-open"))
    return handle


def _serialized(reply: Any) -> bytes:
    data: bytes = reply.SerializeToString()
    return data
