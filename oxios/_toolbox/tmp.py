"""One /tmp for a run of calls, which is what models take for granted."""

from __future__ import annotations

import asyncio
import logging
import posixpath
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from oxios._client import AsyncKernel, Kernel
from oxios._shared.catalog import Rpc, option
from oxios._shared.scopes import meet_paths
from oxios._shared.transport import AsyncReplies, Replies
from oxios.errors import BudgetExceeded, InvalidToken, OxiosError, Unavailable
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


def _uses_tmp(rpc: Rpc, request: Any, granted: Sequence[str]) -> bool:
    """Whether it runs something, or names a path there."""
    fields = request.DESCRIPTOR.fields_by_name
    if "sandbox_id" not in fields or any(getattr(request, name, None) for name in _APART):
        return False
    paths = (f.name for f in fields.values() if option(f, options.resource) in _PATHS)
    inside = (_is_in_tmp(getattr(request, name), granted) for name in paths)
    return rpc.name in _RUNNING or (rpc.service == "files" and any(inside))


def _is_in_tmp(path: str, granted: Sequence[str]) -> bool:
    """What is granted under /tmp, and what is beside that, is the host's."""
    folder, found, rest = f"{posixpath.normpath(path)}/".replace("//", "/").partition("/tmp/")
    if not found or folder not in ("", "/var"):
        return False
    top = f"{folder}/tmp/{rest.partition('/')[0]}".rstrip("/")
    met = (meet_paths(top, each) for each in granted)
    return not any(met) if rest else top not in met


def _is_final(error: OxiosError) -> bool:
    """Also warns of it."""
    logging.getLogger("oxios").warning("oxios: /tmp is not shared: %s", error)
    return not isinstance(error, Unavailable | BudgetExceeded)


class SharedTmp:
    """It is made at its first use, and again if the kernel has lost it."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._lock = threading.Lock()
        self._id, self._refused = "", False
        self._held = ExitStack()

    def apply(self, rpc: Rpc, request: Any) -> None:
        """Points the request at it, if that has a use for it."""
        if _uses_tmp(rpc, request, self._kernel.token._held.read):
            with self._lock:
                if not (self._id or self._refused):
                    self._open()
                request.sandbox_id = self._id

    def _open(self) -> None:
        self.close()
        requests: SimpleQueue[ShareTmpRequest | None] = SimpleQueue()
        requests.put(ShareTmpRequest())
        self._held.callback(requests.put, None)
        replies = self._held.enter_context(self._kernel.exec.share_tmp(iter(requests.get, None)))
        try:
            self._id = next(replies).id
            threading.Thread(target=self._hold, args=(replies,), daemon=True).start()
        except InvalidToken:
            pass  # The call that follows says so.
        except OxiosError as error:
            self._refused = _is_final(error)

    def _hold(self, replies: Replies[ShareTmpResponse]) -> None:
        with suppress(OxiosError):
            next(replies, None)
        self._id = ""

    def close(self) -> None:
        self._held.close()


class AsyncSharedTmp:
    """`SharedTmp` for asyncio."""

    def __init__(self, kernel: AsyncKernel) -> None:
        self._kernel = kernel
        self._lock = asyncio.Lock()
        self._id, self._refused = "", False
        self._holding: asyncio.Task[None] | None = None

    async def apply(self, rpc: Rpc, request: Any) -> None:
        if _uses_tmp(rpc, request, self._kernel.token._held.read):
            request.sandbox_id = await self._open()

    async def _open(self) -> str:
        async with self._lock:
            if not (self._id or self._refused):
                replies = self._kernel.exec.share_tmp(held_open(ShareTmpRequest()))
                try:
                    self._id = (await anext(replies)).id
                    self._holding = asyncio.create_task(self._hold(replies))
                except OxiosError as error:
                    self._refused = _is_final(error)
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
