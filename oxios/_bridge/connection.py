"""What one host's connection has of its own: a /tmp, and a watch on the gateway's tools."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ToolsListChanged

from oxios._client import AsyncKernel
from oxios._toolbox import AsyncToolbox
from oxios._toolbox.tmp import AsyncSharedTmp, held_open
from oxios.errors import OxiosError, Unavailable
from oxios.v1.mcp_pb2 import WatchMcpToolsRequest

# Under the 10 s that the least patient hosts give a server to list its tools.
_PATIENCE_SECONDS = 7
_RETRY_SECONDS = 2


class Connection:
    def __init__(self, kernel: AsyncKernel) -> None:
        self._kernel, self.held = kernel, kernel.token._held
        self._tmp = AsyncSharedTmp(kernel)
        self.box = AsyncToolbox(kernel, tmp=self._tmp, patience=_PATIENCE_SECONDS)
        self._bus = InMemorySubscriptionBus()
        # How a host of 2026 or later hears of changes. An earlier one is told unasked.
        self.listen = ListenHandler(self._bus)
        self._tell: Callable[[], Awaitable[None]] | None = None
        self._watching: asyncio.Task[None] | None = None
        self._watched = asyncio.Event()

    async def watch(self, tell: Callable[[], Awaitable[None]] | None) -> None:
        """Returns once no later change can be missed."""
        self._tell = tell or self._tell
        self._watching = self._watching or asyncio.create_task(self._watch())
        await self._watched.wait()

    async def _watch(self) -> None:
        while True:
            try:
                await self._follow()
            except OxiosError as error:
                if not isinstance(error, Unavailable):
                    return
            finally:
                self._watched.set()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self) -> None:
        grant = (await self._kernel.tokens.inspect()).grant
        if not grant.mcp.names:
            self._watched.set()
            await asyncio.Event().wait()
        async with self._kernel.mcp.watch(held_open(WatchMcpToolsRequest())) as changes:
            async for _ in changes:
                # After a break, even the first reply may follow a change.
                if self._watched.is_set():
                    await self._bus.publish(ToolsListChanged())
                    if self._tell:
                        with suppress(Exception):  # The host has gone.
                            await self._tell()
                self._watched.set()

    def close(self) -> None:
        self._tmp.close()
        self.listen.close()
        if self._watching:
            self._watching.cancel()
