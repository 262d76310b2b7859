"""Forwarding with asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Self

from oxios._ports import CHUNK, DELIVERY_SECONDS, MOST_OPENING, OnError
from oxios._shared.listening import check_port, listen_on_loopback, reset_on_close
from oxios.errors import Cancelled, OxiosError
from oxios.v1.ports_pb2 import ConnectPortRequest, GuestPort

if TYPE_CHECKING:
    from oxios._client import AsyncKernel


class Tunnel:
    """One connection to a guest's port. Leaving `async with` early resets it."""

    def __init__(self, kernel: AsyncKernel, target: GuestPort) -> None:
        self._kernel, self._target = kernel, target
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue(1)

    async def __aenter__(self) -> Self:
        self._replies = self._kernel.ports.connect(self._requests())
        await anext(self._replies)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._replies.cancel()

    async def read(self) -> bytes:
        """Empty, once, when the guest has closed its half."""
        reply = await anext(self._replies, None)
        return reply.data if reply else b""

    async def write(self, data: bytes) -> None:
        await self._outbox.put(data)

    async def end_writing(self) -> None:
        await self._outbox.put(None)

    async def join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Relays until both halves have ended. Raises OSError or OxiosError if one is cut."""

        async def send() -> None:
            try:
                while data := await reader.read(CHUNK):
                    await self.write(data)
                await self.end_writing()
            except OSError:
                self._replies.cancel()

        sending = asyncio.create_task(send())
        try:
            while data := await self.read():
                writer.write(data)
                await writer.drain()
            # asyncio's TLS has no half-closed state.
            if writer.can_write_eof():
                writer.write_eof()
                await self.read()
        finally:
            sending.cancel()

    async def _requests(self) -> AsyncIterator[ConnectPortRequest]:
        yield ConnectPortRequest(open=self._target)
        while (data := await self._outbox.get()) is not None:
            yield ConnectPortRequest(data=data)


def reset(writer: asyncio.StreamWriter) -> None:
    reset_on_close(writer.get_extra_info("socket"))
    writer.transport.abort()


class AsyncForward:
    """`Forward` for asyncio."""

    port: int
    _serving: asyncio.Task[None]

    def __init__(self, kernel: AsyncKernel, target: GuestPort, on_error: OnError | None) -> None:
        self._kernel, self._target, self._on_error = kernel, target, on_error
        self._relays: set[asyncio.Task[None]] = set()
        self._opening = asyncio.Semaphore(MOST_OPENING)
        self._error: OxiosError | None = None

    @classmethod
    async def _open(
        cls, kernel: AsyncKernel, id: str, port: int, local_port: int, on_error: OnError | None
    ) -> Self:
        self = cls(kernel, GuestPort(id=id, port=check_port(port)), on_error)
        async with AsyncExitStack() as held:
            listeners = [*map(held.enter_context, listen_on_loopback(local_port))]
            self.port = listeners[0].getsockname()[1]
            await anext(news := await held.enter_async_context(kernel.ports.watch(id=id)))
            for listener in listeners:
                held.callback((await asyncio.start_server(self._accept, sock=listener)).close)
            self._serving = asyncio.create_task(self._serve(news, held.pop_all()))
        # A task that is cancelled before its first step would clean nothing up.
        await asyncio.sleep(0)
        return self

    async def wait(self) -> None:
        """Until it ends. Raises if that was because of the token or the kernel."""
        await asyncio.wait([self._serving])
        if self._error:
            raise self._error

    async def close(self) -> None:
        """Stops listening, and resets the connections that are still open."""
        self._serving.cancel()
        await asyncio.wait([self._serving, *self._relays])

    async def _serve(self, news: AsyncIterator[object], held: AsyncExitStack) -> None:
        try:
            async with held:
                await anext(news, None)
            if self._relays:
                await asyncio.wait(self._relays, timeout=DELIVERY_SECONDS)
        except OxiosError as error:
            self._error = None if isinstance(error, Cancelled) else error
        finally:
            for relay in self._relays:
                relay.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def finish(relay: asyncio.Task[None]) -> None:
            self._relays.discard(relay)
            if not writer.is_closing():
                reset(writer)

        if self._serving.done():
            reset(writer)
            return
        self._relays.add(relay := asyncio.create_task(self._relay(reader, writer)))
        relay.add_done_callback(finish)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            # A ValueError says that the kernel's handle has been closed.
            with suppress(OSError, ValueError):
                async with AsyncExitStack() as held:
                    async with self._opening:
                        if writer.is_closing():
                            return
                        tunnel = await held.enter_async_context(Tunnel(self._kernel, self._target))
                    await tunnel.join(reader, writer)
                writer.close()
        except OxiosError as error:
            if self._on_error and not isinstance(error, Cancelled):
                self._on_error(error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<oxios.AsyncForward {self.port}:{self._target.port} of {self._target.id}>"
