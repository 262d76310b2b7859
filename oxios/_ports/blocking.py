"""Forwarding with threads."""

from __future__ import annotations

import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Self

from oxios._ports import CHUNK, DELIVERY_SECONDS, MOST_OPENING, OnError
from oxios._shared.listening import check_port, listen_on_loopback, reset_on_close
from oxios._shared.shared_socket import SharedSocket
from oxios.errors import Cancelled, OxiosError
from oxios.v1.ports_pb2 import ConnectPortRequest, GuestPort

if TYPE_CHECKING:
    from oxios._client import Kernel


class Forward:
    """Listens on `port` of this machine's loopback until it is closed or its sandbox ends."""

    def __init__(
        self,
        kernel: Kernel,
        id: str,
        port: int,
        local_port: int,
        on_error: OnError | None = None,
        *,
        watch: bool = True,
    ) -> None:
        """Without `watch`, the sandbox need not exist yet, and only `close` ends this."""
        self._kernel, self._on_error = kernel, on_error
        self._target = GuestPort(id=id, port=check_port(port))
        self._relays: set[_Relay] = set()
        self._opening = threading.Semaphore(MOST_OPENING)
        self._error: OxiosError | None = None
        self._grace = 0.0
        with ExitStack() as held:
            self._listeners = [*map(held.enter_context, listen_on_loopback(local_port))]
            self.port: int = self._listeners[0].getsockname()[1]
            stop, stopped = socket.socketpair()
            self._stop = held.enter_context(closing(SharedSocket(stop)))
            self._stopped = held.enter_context(stopped)
            if watch:
                next(news := held.enter_context(kernel.ports.watch(id=id)))
                _start(self._watch, news)
            self._serving = _start(self._serve, held.pop_all())

    def wait(self) -> None:
        """Until it ends. Raises if that was because of the token or the kernel."""
        self._serving.join()
        if self._error:
            raise self._error

    def close(self) -> None:
        """Stops listening, and resets the connections that are still open."""
        self._end(0)
        self._serving.join()

    def _end(self, grace: float) -> None:
        self._grace = grace
        self._stop.shutdown(socket.SHUT_WR)

    def _drain(self) -> None:
        """`close`, for a sandbox that has just ended."""
        self._end(DELIVERY_SECONDS)
        self._serving.join()

    def _watch(self, news: Iterator[object]) -> None:
        try:
            next(news, None)
        except OxiosError as error:
            self._error = None if isinstance(error, Cancelled) else error
            self._end(0)
        else:
            self._end(DELIVERY_SECONDS)

    def _serve(self, held: ExitStack) -> None:
        with held, selectors.DefaultSelector() as waiting:
            for sock in (*self._listeners, self._stopped):
                waiting.register(sock, selectors.EVENT_READ, sock)
            while self._stopped not in (ready := [key.data for key, _ in waiting.select()]):
                for listener in ready:
                    self._accept(listener)
        end = time.monotonic() + self._grace
        for relay in list(self._relays):
            relay.done.wait(max(0, end - time.monotonic()))
            relay.cut()

    def _accept(self, listener: socket.socket) -> None:
        if not self._opening.acquire(timeout=0.1):
            return
        try:
            relay = _Relay(listener.accept()[0], self._opening.release)
        except OSError:
            self._opening.release()
            # Out of descriptors, most likely. The connection waits in the backlog.
            time.sleep(0.1)
            return
        self._relays.add(relay)
        _start(self._run, relay)

    def _run(self, relay: _Relay) -> None:
        try:
            relay.run(self._kernel, self._target)
        except OxiosError as error:
            if self._on_error and not isinstance(error, Cancelled):
                self._on_error(error)
        finally:
            self._relays.discard(relay)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<oxios.Forward {self.port}:{self._target.port} of {self._target.id}>"


class _Relay:
    """One connection. gRPC's own thread reads from the client."""

    def __init__(self, client: socket.socket, on_answer: Callable[[], None]) -> None:
        self._client, self._on_answer = SharedSocket(client), on_answer
        self._cancel: Callable[[], None] = lambda: None
        self._answered = threading.Event()
        self._cut = self._sending = False
        self.done = threading.Event()

    def run(self, kernel: Kernel, target: GuestPort) -> None:
        try:
            # A ValueError says that the kernel's handle has been closed.
            with suppress(OSError, ValueError), self._client.used() as client:
                client.setblocking(True)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                reset_on_close(client)
                self._deliver(client, kernel, target)
        finally:
            self._cut = True
            self._note_answer()
            # This wakes the thread that reads, and tells the client nothing.
            self._client.shutdown(socket.SHUT_RD)
            self._client.close()
            self.done.set()

    def _deliver(self, client: socket.socket, kernel: Kernel, target: GuestPort) -> None:
        with kernel.ports.connect(self._requests(target)) as replies:
            self._cancel = replies.cancel
            for reply in replies:
                self._note_answer()
                self._sending = True
                if self._cut:
                    return
                client.sendall(reply.data)
                self._sending = False
                if reply.end:
                    reset_on_close(client, reset=False)
                    client.shutdown(socket.SHUT_WR)

    def _note_answer(self) -> None:
        if not self._answered.is_set():
            self._answered.set()
            self._on_answer()

    def _requests(self, target: GuestPort) -> Iterator[ConnectPortRequest]:
        yield ConnectPortRequest(open=target)
        self._answered.wait()
        try:
            while not self._cut and (data := self._receive()):
                yield ConnectPortRequest(data=data)
        except OSError:
            self._cancel()

    def _receive(self) -> bytes:
        with self._client.used() as client:
            return client.recv(CHUNK)

    def cut(self) -> None:
        self._cut = True
        self._cancel()
        if self._sending and not self.done.wait(0.05):
            # It waits for a client that does not read, and that the reset will reach first.
            self._client.shutdown()


def _start(job: Callable[..., None], argument: object) -> threading.Thread:
    thread = threading.Thread(target=job, args=(argument,), name="oxios-forward", daemon=True)
    thread.start()
    return thread
