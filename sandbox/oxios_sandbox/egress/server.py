"""The thread that accepts and serves one sandbox's connections."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import Sequence

import h11

from oxios_sandbox.egress.messages import error_reply
from oxios_sandbox.egress.plan import Endpoint
from oxios_sandbox.egress.rules import Failure
from oxios_sandbox.egress.session import Session, Shared
from oxios_sandbox.egress.streams import PIECE, Tcp, readable, running

_log = logging.getLogger(__name__)


class Server:
    def __init__(
        self, shared: Shared, routes: Sequence[tuple[socket.socket, Endpoint | None]]
    ) -> None:
        self._shared = shared
        self._routes = routes
        self._sessions: dict[asyncio.Task[None], Session] = {}
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._stopping_now = asyncio.Event()
        for listener, _ in routes:
            listener.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="oxios-egress", daemon=True)
        self._thread.start()

    def stop(self, grace: float) -> None:
        # The loop is closed if another caller has stopped it already.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._begin_stop, grace)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _begin_stop(self, grace: float) -> None:
        self._stopping.set()
        self._loop.call_later(grace, self._stopping_now.set)

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._serve())
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        finally:
            self._loop.close()
            for listener, _ in self._routes:
                listener.close()
        self._shared.dialer.record_overflow()

    async def _serve(self) -> None:
        async with running(*(self._accept(*route) for route in self._routes)):
            await self._stopping.wait()
        # What the guest connected just before it exited may not have been noticed yet.
        for route in self._routes:
            with contextlib.suppress(OSError):
                self._admit_waiting(*route)
        async with running(self._stopping_now.wait()) as (deadline,):
            while self._sessions and not deadline.done():
                await asyncio.wait([deadline, *self._sessions], return_when=asyncio.FIRST_COMPLETED)
        while self._sessions:
            for task in self._sessions:
                task.cancel()
            await asyncio.wait(self._sessions, timeout=0.05)

    async def _accept(self, listener: socket.socket, destination: Endpoint | None) -> None:
        while True:
            await readable(listener)
            try:
                self._admit_waiting(listener, destination)
            except OSError:
                # Out of descriptors, most likely. The connection waits in the backlog.
                await asyncio.sleep(0.1)

    def _admit_waiting(self, listener: socket.socket, destination: Endpoint | None) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(self._shared.caps.connections):
                self._admit(listener.accept()[0], destination)

    def _admit(self, sock: socket.socket, destination: Endpoint | None) -> None:
        guest, most = Tcp(sock), self._shared.caps.connections
        if len(self._sessions) < most:
            session = Session(self._shared, guest)
            task = self._loop.create_task(session.run(destination))
            self._sessions[task] = session
            task.add_done_callback(self._ended)
            return
        reason = f"this sandbox already has {most} connections open"
        self._shared.dialer.refuse(*(destination or ("", 0)), reason)
        if destination is None:
            with contextlib.suppress(OSError):
                sock.send(error_reply(Failure(503, reason)))
                sock.recv(PIECE)
        guest.close(reset=destination is not None)

    def _ended(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        self._sessions.pop(task).close(reset=task.cancelled() or error is not None)
        if error and not isinstance(error, OSError | Failure | h11.ProtocolError):
            # Only the type: the message might quote a secret.
            _log.error("an egress connection was cut by %s", type(error).__name__)
