"""The gate as gRPC handlers. The server has no others, but for health and reflection."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import grpc

from oxios._shared import rpc_status
from oxios._shared.tls_settings import fingerprint_of
from oxios._shared.transport import ALIAS_KEY, RELAYED_KEY
from oxios.errors import OxiosError
from oxios_server.core.gate.gate import Client, Gate
from oxios_server.core.gate.table import Entry
from oxios_server.core.work import Stop, Work

# A reply with one of these fields is the last of its stream.
_LAST = ("result", "reply")


class Handlers(grpc.GenericRpcHandler):
    def __init__(self, gate: Gate, table: Mapping[str, Entry]) -> None:
        self._handlers = {path: _handler(gate, entry) for path, entry in table.items()}

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._handlers.get(handler_call_details.method)


def _handler(gate: Gate, entry: Entry) -> Any:
    # Every request is taken as a stream of bytes, which is the same on the wire. So the gate sees
    # the token before a thread waits for a message, and before anything is parsed.
    if entry.rpc.method.server_streaming:
        return grpc.stream_stream_rpc_method_handler(partial(_stream, gate, entry))
    return grpc.stream_unary_rpc_method_handler(partial(_unary, gate, entry))


def _unary(gate: Gate, entry: Entry, data: Any, context: grpc.ServicerContext) -> bytes:
    client = _GrpcClient(context)
    try:
        with gate.enter(entry, client, client.received(data)) as arguments:
            reply: bytes = entry.handler(*arguments).SerializeToString()
            return reply
    except OxiosError as error:
        _abort(context, error)


def _stream(gate: Gate, entry: Entry, data: Any, context: grpc.ServicerContext) -> Iterator[bytes]:
    client = _GrpcClient(context)
    last = [name for name in _LAST if name in entry.rpc.method.output_type.fields_by_name]
    try:
        with gate.enter(entry, client, client.received(data)) as (call, request):
            replies = entry.handler(call, request)
            try:
                for reply in replies:
                    client.answered = any(map(reply.HasField, last)) and not call.work.stopped
                    with client.waited_for():
                        yield reply.SerializeToString()
            finally:
                # Here, and not whenever it is collected: its clean-up is part of the work.
                replies.close()
    except OxiosError as error:
        _abort(context, error)


class _GrpcClient(Client):
    def __init__(self, context: grpc.ServicerContext) -> None:
        given: dict[str, list[str]] = {}
        for key, value in context.invocation_metadata():
            given.setdefault(key, []).append(str(value))
        super().__init__(
            _bearer(given.get("authorization", [])),
            partial(_bind, context, waiting := dict[int, float](), threading.get_ident()),
            # Several are joined into a name that no alias has.
            alias=",".join(given.get(ALIAS_KEY, [])),
            traceparent=given.get("traceparent", [""])[-1],
        )
        self._context = context
        self._relayed = RELAYED_KEY in given
        # The threads that wait for it to read or write, and since when.
        self._waiting = waiting

    def certificate(self) -> str:
        """gRPC gives one only after its authority and its key have been checked."""
        shown: Any = () if self._relayed else self._context.auth_context().get("x509_pem_cert", ())
        return next(map(fingerprint_of, shown), "")

    def address(self) -> str:
        """Nothing for a Unix socket."""
        kind, _, address = self._context.peer().partition(":")
        return address.replace("%5B", "[").replace("%5D", "]") if kind.startswith("ip") else ""

    def received(self, messages: Iterator[bytes]) -> Iterator[bytes]:
        while True:
            try:
                with self.waited_for():
                    message = next(messages, None)
            except grpc.RpcError:
                raise Stop.CANCELLED.error from None
            if message is None:
                return
            yield message

    @contextmanager
    def waited_for(self) -> Iterator[None]:
        self._waiting[thread := threading.get_ident()] = time.time()
        try:
            yield
        finally:
            self._waiting.pop(thread, None)


def _bearer(values: list[str]) -> str | None:
    scheme, _, token = values[0].partition(" ") if len(values) == 1 else ("", "", "")
    return token if scheme.lower() == "bearer" else None


def _bind(
    context: grpc.ServicerContext, waiting: dict[int, float], handler: int, work: Work
) -> None:
    work.cut_off, work.defer = context.cancel, context.add_callback
    # Another thread may wait for a command's input for as long as the command runs.
    work.waiting_since = lambda: waiting.get(handler, float("inf"))
    if not context.add_callback(partial(work.stop, Stop.CANCELLED)):
        work.stop(Stop.CANCELLED)


def _abort(context: grpc.ServicerContext, error: OxiosError) -> NoReturn:
    code, message, details = rpc_status.pack(error)
    context.set_trailing_metadata(((rpc_status.DETAILS_KEY, details),))
    context.abort(code, message)
