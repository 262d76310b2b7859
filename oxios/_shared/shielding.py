"""Work that goes on when the task that waits for it is cancelled."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def shielded(work: Awaitable[T]) -> T:
    """As `asyncio.shield`, which would log a traceback if the work failed with nobody waiting."""
    import asyncio

    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        raise
