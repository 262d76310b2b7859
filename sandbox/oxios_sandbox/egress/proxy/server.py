"""Serves the connections of one sandbox, as the kernel hands them over."""

from __future__ import annotations

import asyncio
import contextlib
import socket

from oxios_sandbox.egress.plan import Endpoint
from oxios_sandbox.egress.proxy.dns import Resolver
from oxios_sandbox.egress.proxy.kernel import Kernel
from oxios_sandbox.egress.proxy.messages import error_reply
from oxios_sandbox.egress.proxy.session import Session, Shared
from oxios_sandbox.egress.proxy.streams import PIECE, Tcp, running
from oxios_sandbox.egress.rules import Caps, Failure
from oxios_sandbox.egress.vault import Vault
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message


def serve(orders: Message, caller: Caller) -> None:
    server_context = None
    if orders["authority"]:
        from oxios_sandbox.egress.authority import Authority

        server_context = Authority(orders["authority"]).server_context
    vault = Vault(orders["secrets"], orders["placeholders"])
    caps = Caps(**orders["caps"])
    shared = Shared(Kernel(caller.send), vault, caps, orders["roots"], server_context)
    asyncio.run(_Server(shared, caller).run())


class _Server:
    def __init__(self, shared: Shared, caller: Caller) -> None:
        self._shared = shared
        self._caller = caller
        self._sessions: dict[asyncio.Task[None], Session] = {}
        self._resolver = Resolver(shared.kernel.look_up)
        self._stopping = asyncio.Event()
        self._stopping_now = asyncio.Event()

    async def run(self) -> None:
        asyncio.get_running_loop().add_reader(self._caller.channel, self._hear)
        await self._stopping.wait()
        async with running(self._stopping_now.wait()) as (deadline,):
            while self._sessions and not deadline.done():
                await asyncio.wait([deadline, *self._sessions], return_when=asyncio.FIRST_COMPLETED)
        while self._sessions:
            for task in self._sessions:
                task.cancel()
            await asyncio.wait(self._sessions, timeout=0.05)
        self._resolver.close()

    def _hear(self) -> None:
        message, fds = self._caller.receive()
        if message is None:
            asyncio.get_running_loop().remove_reader(self._caller.channel)
            self._stop(0)
        elif "finish" in message:
            self._stop(message["finish"])
        elif "query" in message:
            for fd in fds:
                self._resolver.take(message["query"], message["sender"], fd)
        elif "connection" not in message:
            self._shared.kernel.answered(message, fds)
        # Linux drops a descriptor for which there is no room.
        elif fds:
            self._admit(socket.socket(fileno=fds[0]), message["connection"])

    def _stop(self, grace: float) -> None:
        self._stopping.set()
        asyncio.get_running_loop().call_later(grace, self._stopping_now.set)

    def _admit(self, sock: socket.socket, destination: Endpoint | None) -> None:
        guest, most = Tcp(sock), self._shared.caps.connections
        if len(self._sessions) < most:
            session = Session(self._shared, guest)
            task = asyncio.create_task(session.run(destination))
            self._sessions[task] = session
            task.add_done_callback(self._ended)
            return
        reason = f"this sandbox already has {most} connections open"
        with contextlib.suppress(OSError):
            self._shared.kernel.note(*(destination or ("", 0)), reason)
            if destination is None:
                sock.send(error_reply(Failure(503, reason)))
                sock.recv(PIECE)
        guest.close(reset=destination is not None)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._sessions.pop(task).close(reset=task.cancelled() or task.exception() is not None)
        self._shared.kernel.tell_traffic()
