"""The gate as gRPC handlers. The server has no others, but for health and reflection."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NoReturn

import grpc

from oxios import _status
from oxios._tls import fingerprint_of
from oxios._transport import ALIAS_KEY, RELAYED_KEY
from oxios.errors import OxiosError
from oxios_server.authority.work import Stop, Work
from oxios_server.gate.gate import Gate
from oxios_server.gate.table import Entry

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
    try:
        with _enter(gate, entry, data, _Peer(context)) as arguments:
            reply: bytes = entry.handler(*arguments).SerializeToString()
            return reply
    except OxiosError as error:
        _abort(context, error)


def _stream(gate: Gate, entry: Entry, data: Any, context: grpc.ServicerContext) -> Iterator[bytes]:
    peer = _Peer(context)
    last = [name for name in _LAST if name in entry.rpc.method.output_type.fields_by_name]
    try:
        with _enter(gate, entry, data, peer) as (call, request):
            replies = entry.handler(call, request)
            try:
                for reply in replies:
                    peer.answered = any(map(reply.HasField, last)) and not call.work.stopped
                    with peer.waited_for():
                        yield reply.SerializeToString()
            finally:
                # Here, and not whenever it is collected: its clean-up is part of the work.
                replies.close()
    except OxiosError as error:
        _abort(context, error)


def _enter(
    gate: Gate, entry: Entry, data: Any, peer: _Peer
) -> AbstractContextManager[tuple[Any, Any]]:
    bearers, aliases, traceparent = [], [], ""
    for key, value in peer.context.invocation_metadata():
        if key == "authorization":
            bearers.append(str(value))
        elif key == ALIAS_KEY:
            aliases.append(str(value))
        elif key == "traceparent":
            traceparent = str(value)
        elif key == RELAYED_KEY:
            peer.relayed = True
    # Several are joined into a name that no alias has.
    alias, bind = ",".join(aliases), partial(_bind, peer)
    return gate.enter(
        entry, _bearer(bearers), _received(data, peer), bind, alias, peer, traceparent
    )


class _Peer:
    relayed = answered = False

    def __init__(self, context: grpc.ServicerContext) -> None:
        self.context = context
        self._handler = threading.get_ident()
        self._waiting: set[int] = set()

    @contextmanager
    def waited_for(self) -> Iterator[None]:
        self._waiting.add(thread := threading.get_ident())
        try:
            yield
        finally:
            self._waiting.discard(thread)

    def holds_up_handler(self) -> bool:
        """Another thread may wait for a command's input for as long as the command runs."""
        return self._handler in self._waiting

    def certificate(self) -> str:
        """gRPC gives one only after its authority and its key have been checked."""
        shown: Any = () if self.relayed else self.context.auth_context().get("x509_pem_cert", ())
        return next(map(fingerprint_of, shown), "")

    def address(self) -> str:
        """Nothing for a Unix socket."""
        kind, _, address = self.context.peer().partition(":")
        return address.replace("%5B", "[").replace("%5D", "]") if kind.startswith("ip") else ""


def _received(messages: Iterator[bytes], peer: _Peer) -> Iterator[bytes]:
    while True:
        try:
            with peer.waited_for():
                message = next(messages, None)
        except grpc.RpcError:
            raise Stop.CANCELLED.error from None
        if message is None:
            return
        yield message


def _bearer(values: list[str]) -> str | None:
    scheme, _, token = values[0].partition(" ") if len(values) == 1 else ("", "", "")
    return token if scheme.lower() == "bearer" else None


def _bind(peer: _Peer, work: Work) -> None:
    context = peer.context
    work.cut_off, work.defer = context.cancel, context.add_callback
    work.waits_for_client = peer.holds_up_handler
    if not context.add_callback(partial(work.stop, Stop.CANCELLED)):
        work.stop(Stop.CANCELLED)


def _abort(context: grpc.ServicerContext, error: OxiosError) -> NoReturn:
    code, message, details = _status.pack(error)
    context.set_trailing_metadata(((_status.DETAILS_KEY, details),))
    context.abort(code, message)
