"""A channel and a token: all that a stub holds."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

import grpc
from google.protobuf.message import Message

from oxios._shared import rpc_status
from oxios._shared.patience import Retries, default_deadline
from oxios._shared.shielding import shielded
from oxios._shared.token import Token
from oxios.errors import Cancelled, InvalidRequest

M = TypeVar("M", bound=Message)

ALIAS_KEY = "oxios-alias"
# Says that the token is someone else's, so the connection's certificate must not count for it.
RELAYED_KEY = "oxios-relayed"
_FOREVER = float("inf")
MAX_MESSAGE_BYTES = 64 << 20
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A bearer token must not be handed to whatever proxy the environment names.
    ("grpc.enable_http_proxy", 0),
    # A command must never run twice, so _patience alone decides what is sent again.
    ("grpc.enable_retries", 0),
    # Find a restarted kernel promptly.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)


def build(kind: type[M], /, **fields: Any) -> M:
    """A request from keyword arguments. Paths may be path objects."""
    given = {}
    for name, value in fields.items():
        if value is None:
            continue
        given[name] = value = _plain(value)
        # Protobuf would take a string for a list of its letters.
        if isinstance(value, str) and kind.DESCRIPTOR.fields_by_name[name].is_repeated:
            raise InvalidRequest(f"{name} takes a list, not a string")
    try:
        return kind(**given)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"bad {kind.DESCRIPTOR.name}: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, Token):
        return value.reveal()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class _Requests:
    """Keeps an error of the caller's own iterator. gRPC only cancels the call, and drops it."""

    _error: BaseException | None = None

    def watch(self, request: Any) -> Any:
        if isinstance(request, Message):
            return request
        if isinstance(request, AsyncIterable) and not isinstance(request, Iterable):
            return self._each_async(request)
        return self._each(iter(request))

    def _each(self, requests: Iterator[Any]) -> Iterator[Message]:
        try:
            for request in requests:
                yield _checked(request)
        except BaseException as error:
            self._keep(error)

    async def _each_async(self, requests: AsyncIterable[Any]) -> AsyncIterator[Message]:
        try:
            async for request in requests:
                yield _checked(request)
        except Exception as error:
            self._keep(error)

    def _keep(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            raise error
        self._error = error
        # gRPC's thread would die of a SystemExit, and leave the call open.
        raise RuntimeError("the caller's iterator failed") from error

    def check(self) -> None:
        if self._error:
            raise self._error from self._error.__cause__


def _checked(request: object) -> Message:
    if not isinstance(request, Message):
        raise InvalidRequest(f"a stream takes request messages, not {type(request).__name__}")
    return request


def _explain_cancellation(requests: _Requests) -> None:
    """gRPC raises CancelledError for a call that it has ended, though the task goes on."""
    import asyncio

    if (task := asyncio.current_task()) and not task.cancelling():
        requests.check()
        raise Cancelled("the connection was closed during the call") from None


class Replies(Generic[M]):
    """The replies of a streaming call. Leaving a `with` block cancels the call."""

    def __init__(self, call: Any, address: str, requests: _Requests) -> None:
        self._call = call
        self._address = address
        self._requests = requests

    def __iter__(self) -> Iterator[M]:
        return self

    def __next__(self) -> M:
        try:
            reply: M = next(self._call)
        except grpc.RpcError as failure:
            self._requests.check()
            raise rpc_status.unpack(failure, self._address) from None
        return reply

    def cancel(self) -> None:
        self._call.cancel()

    def __enter__(self) -> Replies[M]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()


class AsyncReplies(Generic[M]):
    """The replies of a streaming call. Leaving an `async with` block cancels the call."""

    def __init__(self, call: Any, address: str, requests: _Requests) -> None:
        self._replies = aiter(call)
        self._call = call
        self._address = address
        self._requests = requests
        self._cancelled = False

    def __aiter__(self) -> AsyncIterator[M]:
        return self

    async def __anext__(self) -> M:
        import asyncio

        try:
            # Shielded for the same reason as a unary call.
            reply: M | None = await shielded(anext(self._replies, None))
        except grpc.RpcError as failure:
            self._requests.check()
            raise rpc_status.unpack(failure, self._address) from None
        except asyncio.CancelledError:
            if not self._cancelled and self._call.cancelled():
                _explain_cancellation(self._requests)
            self.cancel()
            raise
        if reply is None:
            raise StopAsyncIteration
        return reply

    def cancel(self) -> None:
        self._cancelled = True
        self._call.cancel()

    def __del__(self) -> None:
        # Or an error in the body of an `async for` would leave the command running.
        with suppress(RuntimeError):
            self._call.cancel()

    async def __aenter__(self) -> AsyncReplies[M]:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.cancel()


class _Methods(dict[str, Any]):
    """Those of one channel. gRPC crashes the process if one is made after the channel closes."""

    def __init__(self) -> None:
        self.closed = False
        self.lock = threading.Lock()

    def check(self) -> None:
        if self.closed:
            raise ValueError("the handle on this kernel has been closed")


def _methods_of(channel: Any) -> _Methods:
    methods: _Methods = vars(channel).setdefault("_oxios_methods", _Methods())
    return methods


def close_channel(channel: Any) -> Any:
    """The only safe way, while a transport on it may be in use. With asyncio, await the result."""
    with (methods := _methods_of(channel)).lock:
        methods.closed = True
    return channel.close()


class _Base:
    _marks: tuple[tuple[str, str], ...] = ()

    def __init__(self, channel: Any, address: str, token: Token, alias: str = "") -> None:
        self.channel = channel
        self.address = address
        self.token = token
        under = [(ALIAS_KEY, alias)] if alias else []
        self._metadata = (("authorization", f"Bearer {token.reveal()}"), *under, *self._marks)
        self._methods = _methods_of(channel)

    def under(self, token: Token, alias: str = "") -> Self:
        """The same connection, with other authority."""
        return type(self)(self.channel, self.address, token, alias)

    def close(self) -> Any:
        """Closes the channel, for every handle on it. With asyncio, await the result."""
        return close_channel(self.channel)

    def _method(self, path: str, request: Any, response: type[M], replies: str) -> Any:
        self._methods.check()
        method = self._methods.get(path)
        if method is None:
            shape = f"{'unary' if isinstance(request, Message) else 'stream'}_{replies}"
            with self._methods.lock:
                self._methods.check()
                method = self._methods[path] = getattr(self.channel, shape)(
                    path, _serialize, response.FromString, _registered_method=True
                )
        return method

    def _start(
        self, path: str, request: Any, response: type[M], deadline: float | None, replies: str
    ) -> Any:
        method = self._method(path, request, response, replies)
        timeout = None if deadline == _FOREVER else deadline
        return method(request, timeout=timeout, metadata=self._metadata + _trace())


def _trace() -> tuple[tuple[str, str], ...]:
    """The caller's place in a trace, if its program has loaded OpenTelemetry."""
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current is None or not (at := current().get_span_context()).is_valid:
        return ()
    return (("traceparent", f"00-{at.trace_id:032x}-{at.span_id:016x}-{at.trace_flags:02x}"),)


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


class Transport(_Base):
    def unary(self, path: str, request: Any, response: type[M], deadline: float | None) -> M:
        left = default_deadline(path, request) if deadline is None else deadline
        end, retries = left and time.monotonic() + left, None
        request = (requests := _Requests()).watch(request)
        while True:
            try:
                reply: M = self._start(path, request, response, left, "unary")
                return reply
            except grpc.RpcError as failure:
                requests.check()
                retries = retries or Retries(path, request, self.address, end)
                time.sleep(retries.pause_after(failure))
            left = retries.left()

    def future(self, path: str, request: Message, response: type[M]) -> Any:
        """Starts a unary call, and returns gRPC's future for it."""
        method = self._method(path, request, response, "unary")
        return method.future(request, default_deadline(path, request), self._metadata + _trace())

    def stream(
        self, path: str, request: Any, response: type[M], deadline: float | None
    ) -> Replies[M]:
        request = (requests := _Requests()).watch(request)
        call = self._start(path, request, response, deadline, "stream")
        return Replies(call, self.address, requests)


class _KeepingStatus:
    """Stands in for an asyncio call's core.

    If the kernel ends a call while a request is being sent, gRPC puts "Internal error from Core" in
    the place of the kernel's own answer. No public setting prevents that.
    """

    def __init__(self, core: Any) -> None:
        self._core = core

    def __getattr__(self, name: str) -> Any:
        return getattr(self._core, name)

    def set_internal_error(self, message: str) -> None:
        """A send fails only once the call is over, so its real status follows."""


class AsyncTransport(_Base):
    def _start(
        self, path: str, request: Any, response: type[M], deadline: float | None, replies: str
    ) -> Any:
        call = super()._start(path, request, response, deadline, replies)
        if not isinstance(request, Message) and hasattr(call, "_cython_call"):
            call._cython_call = _KeepingStatus(call._cython_call)
        # If the kernel ends the call, gRPC leaves this task waiting for the next request.
        if sending := getattr(call, "_async_request_poller", None):
            call.add_done_callback(lambda _: sending.cancel())
        return call

    async def unary(self, path: str, request: Any, response: type[M], deadline: float | None) -> M:
        import asyncio

        left = default_deadline(path, request) if deadline is None else deadline
        end, retries = left and time.monotonic() + left, None
        request = (requests := _Requests()).watch(request)
        while True:
            call = self._start(path, request, response, left, "unary")
            try:
                # gRPC would raise a CancelledError of its own, which an anyio scope does not know
                # for the one that it sent, and so lets out to cancel everything around it.
                reply: M = await shielded(call)
                return reply
            except grpc.RpcError as failure:
                requests.check()
                retries = retries or Retries(path, request, self.address, end)
                await asyncio.sleep(retries.pause_after(failure))
            except asyncio.CancelledError:
                if call.cancelled():
                    _explain_cancellation(requests)
                raise
            finally:
                call.cancel()
            left = retries.left()

    def stream(
        self, path: str, request: Any, response: type[M], deadline: float | None
    ) -> AsyncReplies[M]:
        request = (requests := _Requests()).watch(request)
        call = self._start(path, request, response, deadline, "stream")
        return AsyncReplies(call, self.address, requests)


class RelayTransport(AsyncTransport):
    """For a front end that anyone can reach, whose certificate must vouch for none of them."""

    _marks = ((RELAYED_KEY, "1"),)
