"""Reports of progress, without which a host gives up on a long call."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable

import anyio

from oxios.v1.mcp_pb2 import McpProgress

Send = Callable[[float, float | None, str | None], Awaitable[None]]
_BEAT_SECONDS = 2
# Another server gets this long to speak for itself.
_SILENCE_SECONDS = 10


class Progress:
    """For one call. Each report's number must be greater than the last."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._began = self._spoke = time.monotonic()
        self._last: float | None = None
        self._total: float | None = None

    async def relay(self, report: McpProgress) -> None:
        self._total = report.total if report.HasField("total") else None
        await self._report(report.progress, report.message or None)

    async def beat(self, relayed: bool) -> None:
        """Until it is cancelled. Between a server's own numbers, it moves as little as it can."""
        pause = _SILENCE_SECONDS if relayed else _BEAT_SECONDS
        while True:
            await anyio.sleep(max(0, self._spoke + pause - time.monotonic()))
            if (now := time.monotonic()) >= self._spoke + pause:
                seconds = round(now - self._began)
                await self._report(0 if relayed else seconds, f"running for {seconds} s")

    async def _report(self, number: float, words: str | None) -> None:
        if self._last is not None and number <= self._last:
            number = self._last + max(1e-6, math.ulp(self._last))
        self._last, self._spoke = number, time.monotonic()
        await self._send(number, self._total, words)
