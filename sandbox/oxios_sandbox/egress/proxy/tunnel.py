"""A connection in which nothing is read: bytes pass straight from the loop's callbacks.

This is most traffic, and waking a task for each piece would cost more than moving it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from oxios_sandbox.egress.proxy.streams import Tcp


async def pass_through(guest: Tcp, server: Tcp) -> None:
    """Copies each way until both have ended. Raises if either side cannot be read."""
    ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def on_end(error: OSError | None) -> None:
        if ended.done():
            return
        if error:
            ended.set_exception(error)
        elif all(way.over for way in ways):
            ended.set_result(None)

    ways = _OneWay(guest, server, on_end), _OneWay(server, guest, on_end)
    try:
        for way in ways:
            way.start()
        await ended
    finally:
        for way in ways:
            way.stop()


class _OneWay:
    """Waits either for the source or, while it holds a piece, for the sink."""

    def __init__(self, source: Tcp, sink: Tcp, on_end: Callable[[OSError | None], None]) -> None:
        self._source, self._sink, self._on_end = source, sink, on_end
        self._loop = asyncio.get_running_loop()
        self._held = b""
        self.over = False

    def start(self) -> None:
        self._loop.add_reader(self._source.fileno(), self._read)
        # What was read ahead would not wake the loop.
        self._read()

    def stop(self) -> None:
        if not self.over:
            self.over = True
            self._loop.remove_reader(self._source.fileno())
            if self._held:
                self._loop.remove_writer(self._sink.fileno())

    def _read(self) -> None:
        try:
            data = self._source.read_now()
        except BlockingIOError:
            return
        except OSError as error:
            self._end(error)
            return
        if data:
            self._write(data)
        else:
            self._sink.finish_now()
            self._end()

    def _write(self, data: bytes) -> None:
        try:
            rest = self._sink.write_now(data)
        except OSError:
            # The other direction may still hold this peer's last words.
            self._end()
            return
        if rest and not self._held:
            self._loop.remove_reader(self._source.fileno())
            self._loop.add_writer(self._sink.fileno(), lambda: self._write(self._held))
        elif self._held and not rest:
            self._loop.remove_writer(self._sink.fileno())
            self._loop.add_reader(self._source.fileno(), self._read)
        self._held = rest

    def _end(self, error: OSError | None = None) -> None:
        self.stop()
        self._on_end(error)
