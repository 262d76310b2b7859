"""One /tmp for a run of calls, which is what models take for granted."""

from __future__ import annotations

import asyncio
import logging
import posixpath
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, TypeVar

from oxios._client import AsyncKernel
from oxios._shared.catalog import Rpc, option
from oxios._shared.scopes import meet_paths
from oxios._shared.transport import AsyncReplies
from oxios.errors import BudgetExceeded, OxiosError, Unavailable
from oxios.v1 import options_pb2 as options
from oxios.v1.exec_pb2 import ShareTmpRequest, ShareTmpResponse

T = TypeVar("T")
_RUNNING = ("exec.run", "processes.start", "code.run", "programs.run")
# A sandbox with any of these has a /tmp of its own.
_APART = ("sandbox_id", "image", "root", "user", "mounts")
_PATHS = (options.RESOURCE_PATH, options.RESOURCE_ENTRY)


async def held_open(request: T) -> AsyncIterator[T]:
    """The requests of a stream that lasts until it is cancelled."""
    yield request
    await asyncio.Event().wait()


class SharedTmp:
    """It is made at its first use, and again if the kernel has lost it."""

    def __init__(self, kernel: AsyncKernel) -> None:
        self._kernel = kernel
        self._lock = asyncio.Lock()
        self._id, self._refused = "", False
        self._holding: asyncio.Task[None] | None = None
        self._granted: list[str] | None = None

    async def apply(self, rpc: Rpc, request: Any) -> None:
        """Points the request at it, if it runs something or names a path there."""
        fields = request.DESCRIPTOR.fields_by_name
        if "sandbox_id" not in fields or any(getattr(request, name, None) for name in _APART):
            return
        paths = (f.name for f in fields.values() if option(f, options.resource) in _PATHS)
        inside = [await self._holds(getattr(request, name)) for name in paths]
        if rpc.name in _RUNNING or (rpc.service == "files" and any(inside)):
            request.sandbox_id = await self._open()

    async def _holds(self, path: str) -> bool:
        """What is granted under /tmp, and what is beside that, is the host's."""
        folder, found, rest = f"{posixpath.normpath(path)}/".replace("//", "/").partition("/tmp/")
        if not found or folder not in ("", "/var"):
            return False
        if self._granted is None:
            grant = (await self._kernel.tokens.inspect()).grant
            self._granted = [*grant.paths.read, *grant.paths.write]
        top = f"{folder}/tmp/{rest.partition('/')[0]}".rstrip("/")
        met = (meet_paths(top, granted) for granted in self._granted)
        return not any(met) if rest else top not in met

    async def _open(self) -> str:
        async with self._lock:
            if not (self._id or self._refused):
                replies = self._kernel.exec.share_tmp(held_open(ShareTmpRequest()))
                try:
                    self._id = (await anext(replies)).id
                    self._holding = asyncio.create_task(self._hold(replies))
                except OxiosError as error:
                    self._refused = not isinstance(error, Unavailable | BudgetExceeded)
                    logging.getLogger("oxios").warning("oxios: /tmp is not shared: %s", error)
            return self._id

    async def _hold(self, replies: AsyncReplies[ShareTmpResponse]) -> None:
        try:
            with suppress(OxiosError):
                await anext(replies, None)
        finally:
            self._id = ""
            replies.cancel()

    def close(self) -> None:
        if self._holding:
            self._holding.cancel()
