"""What the proxy must ask the kernel for: a connection, or to note a refusal or its traffic."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from oxios_sandbox import wire
from oxios_sandbox.egress.proxy.forward import forward
from oxios_sandbox.egress.proxy.permits import Refused
from oxios_sandbox.egress.proxy.streams import Tcp
from oxios_sandbox.egress.rules import Carried, Check, Failure, Permit
from oxios_sandbox.wire import Message

# The most that goes untold, since a sandbox that is killed does not wait for its proxy.
_UNTOLD_BYTES, _UNTOLD_SECONDS = 256 << 10, 0.05
# Of a refused request's method or path. No rule is as long.
_MOST_TOLD = 2048


@dataclass(frozen=True)
class Upstream:
    host: str
    port: int
    tcp: Tcp
    secrets: tuple[Carried, ...]
    checks: tuple[Check, ...] = ()


class Kernel:
    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        self._ids = itertools.count()
        self._asked: dict[int, asyncio.Future[tuple[Message, Tcp | None]]] = {}
        self._forwarding: set[asyncio.Task[None]] = set()
        self._sent = self._received = 0
        self._telling: asyncio.TimerHandle | None = None

    async def connect(self, host: str, port: int) -> Upstream:
        answer, tcp = await self._ask({"dial": (host, port)})
        if tcp is None:
            raise Failure(*answer.get("failure", (503, "the proxy is out of descriptors")))
        if "forwarded" in answer:
            tcp = self._forwarded(tcp, host, port)
        secrets = tuple(Carried(*each) for each in answer["secrets"])
        checks = (Check(name, [*map(Permit._make, permits)]) for name, permits in answer["checks"])
        return Upstream(host, port, tcp, secrets, tuple(checks))

    def _forwarded(self, proxy: Tcp, host: str, port: int) -> Tcp:
        ours, theirs = map(Tcp, socket.socketpair())
        refuse = partial(self.refuse, host, port)
        task = asyncio.create_task(forward(ours, proxy, (host, port), refuse))
        self._forwarding.add(task)
        task.add_done_callback(self._forwarding.discard)
        return theirs

    async def look_up(self, name: str) -> str | None:
        """The name's stand-in address, or None if it is refused."""
        return (await self._ask({"look up": name}))[0].get("address")

    async def refuse(self, host: str, port: int, reason: str) -> Failure:
        """Returns the error to raise, once the guest's result is sure to show the refusal."""
        await self._ask({"refuse": (host, port, reason)})
        return Failure(403, reason)

    async def refuse_request(self, upstream: Upstream, refused: Refused) -> Failure:
        method, path = refused.method[:_MOST_TOLD], refused.path[:_MOST_TOLD]
        request = upstream.host, upstream.port, method, path, refused.why
        lacks = [part[:_MOST_TOLD] for part in refused.lacks]
        answer, _ = await self._ask({"request": request, "lacks": lacks})
        return Failure(403, answer["message"])

    async def misplaced(self, upstream: Upstream, name: str, part: str) -> None:
        """Tells of a placeholder in a part of a request where it is not replaced."""
        await self._ask({"misplaced": (upstream.host, upstream.port, name, part)})

    def note(self, host: str, port: int, reason: str) -> None:
        """A refusal that nothing waits for."""
        self._send({"refuse": (host, port, reason), "id": None})

    def tell_traffic(self) -> None:
        if self._telling:
            self._telling.cancel()
            with contextlib.suppress(OSError):
                self._send({"moved": (self._sent, self._received)})
        self._sent, self._received, self._telling = 0, 0, None

    def _moved(self, sent: int, received: int) -> None:
        self._sent, self._received = self._sent + sent, self._received + received
        loop = asyncio.get_running_loop()
        self._telling = self._telling or loop.call_later(_UNTOLD_SECONDS, self.tell_traffic)
        if self._sent + self._received >= _UNTOLD_BYTES:
            self.tell_traffic()

    def answered(self, answer: Message, fds: list[int]) -> None:
        asked = self._asked.pop(answer["id"])
        if asked.cancelled():
            wire.close_all(fds)
        else:
            tcp = Tcp(socket.socket(fileno=fds[0]), self._moved) if fds else None
            asked.set_result((answer, tcp))

    async def _ask(self, question: Message) -> tuple[Message, Tcp | None]:
        id = next(self._ids)
        self._asked[id] = asyncio.get_running_loop().create_future()
        self._send({**question, "id": id})
        return await self._asked[id]
