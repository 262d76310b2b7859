"""Byte streams over sockets and TLS.

asyncio's own streams cannot look ahead before starting TLS, and they read ahead of a slow
consumer. These read only when asked, and a cancelled read loses nothing.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from oxios_sandbox.egress.dialer import reset_on_close

PIECE = 64 << 10


class Stream(ABC):
    _unread = b""

    @abstractmethod
    async def _receive(self) -> bytes: ...

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abstractmethod
    async def finish(self) -> None:
        """Says that nothing more will be written. Reading goes on."""

    async def read(self) -> bytes:
        """The next piece, or nothing at the end."""
        data, self._unread = self._unread, b""
        return data or await self._receive()

    def unread(self, data: bytes) -> None:
        self._unread = data + self._unread

    async def peek(self) -> bytes:
        data = await self.read()
        self.unread(data)
        return data

    async def read_exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (piece := await self.read()):
                raise ConnectionError("the stream ended early")
            data += piece
        self.unread(bytes(data[size:]))
        return bytes(data[:size])


class Tcp(Stream):
    def __init__(
        self, sock: socket.socket, moved: Callable[[int, int], None] = lambda sent, received: None
    ) -> None:
        self._socket = sock
        self._moved = moved
        sock.setblocking(False)
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    async def _receive(self) -> bytes:
        # Yield first, or a fast peer would keep other connections and `close` from running.
        await asyncio.sleep(0)
        while True:
            try:
                return self._receive_now()
            except BlockingIOError:
                await readable(self._socket)

    def _receive_now(self) -> bytes:
        data = self._socket.recv(PIECE)
        self._moved(0, len(data))
        return data

    def read_now(self) -> bytes:
        """Raises BlockingIOError where `read` would wait."""
        data, self._unread = self._unread, b""
        return data or self._receive_now()

    def write_now(self, data: bytes) -> bytes:
        """Returns what there was no room for."""
        try:
            sent = self._socket.send(data)
        except BlockingIOError:
            return data
        self._moved(sent, 0)
        return data[sent:]

    async def write(self, data: bytes) -> None:
        if data:
            await asyncio.get_running_loop().sock_sendall(self._socket, data)
            self._moved(len(data), 0)

    async def finish(self) -> None:
        self.finish_now()

    def finish_now(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def fileno(self) -> int:
        return self._socket.fileno()

    def is_quiet(self) -> bool:
        """Whether the peer has neither sent anything nor hung up."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self, *, reset: bool = False) -> None:
        """A reset drops unsent data."""
        reset_on_close(self._socket, reset)
        self._socket.close()


class Tls(Stream):
    """The client's side if `server_name` is given, else the server's."""

    def __init__(self, inner: Stream, context: ssl.SSLContext, server_name: str | None) -> None:
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, not server_name, server_name)
        self._sending = asyncio.Lock()

    async def handshake(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                if not await self._exchange():
                    raise ConnectionError("the peer left during the TLS handshake") from None
            else:
                return await self._send()

    async def _receive(self) -> bytes:
        while True:
            try:
                return self._tls.read(PIECE)
            except ssl.SSLZeroReturnError:
                return b""
            except ssl.SSLWantReadError:
                if not await self._exchange():
                    return b""

    async def write(self, data: bytes) -> None:
        if data:
            self._tls.write(data)
            await self._send()

    async def finish(self) -> None:
        with contextlib.suppress(OSError):
            self._tls.unwrap()
        with contextlib.suppress(OSError):
            await self._send()
        await self._inner.finish()

    async def _exchange(self) -> bool:
        await self._send()
        data = await self._inner.read()
        self._incoming.write(data)
        return bool(data)

    async def _send(self) -> None:
        if self._outgoing.pending:
            records = self._outgoing.read()
            async with self._sending:
                await self._inner.write(records)


async def readable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sock.fileno())


@contextlib.asynccontextmanager
async def running(*jobs: Coroutine[Any, Any, Any]) -> AsyncIterator[list[asyncio.Task[Any]]]:
    """Runs the jobs during the block. They have ended, and left their sockets, when it ends."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def pieces(stream: Stream) -> AsyncIterator[bytes]:
    while data := await stream.read():
        yield data


async def relay(guest: Stream, upstream: Stream, replies: AsyncIterator[bytes]) -> None:
    """Copies the guest to upstream and `replies` to the guest, until both have ended."""
    async with running(_pour(pieces(guest), upstream), _pour(replies, guest)) as tasks:
        await asyncio.gather(*tasks)


async def _pour(source: AsyncIterator[bytes], sink: Stream) -> None:
    async for data in source:
        try:
            await sink.write(data)
        except OSError:
            # The other direction may still hold this peer's last words.
            return
    await sink.finish()
