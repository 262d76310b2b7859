"""One persistent sandbox from its creation to its end, and the kernel that it is on."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypedDict

from oxios import _client
from oxios._client import AsyncKernel, Kernel
from oxios._embedded import EmbeddedKernel
from oxios._sandbox.modes import Asyncio, Blocking, settled
from oxios._shared.terms import StrPath, Terms
from oxios.errors import InvalidRequest, InvalidToken, NotFound
from oxios.v1.exec_pb2 import Isolation, Mount
from oxios.v1.sandboxes_pb2 import SandboxInfo


class Closed(ValueError):
    """As for a closed file."""


class Options(TypedDict, total=False):
    """How to make a sandbox. See `sandboxes.create`."""

    image: str
    root: bool
    # From a granted folder to the path at which to show it.
    mounts: Mapping[str, str] | Mapping[StrPath, StrPath]
    env: Mapping[str, str]
    cwd: StrPath
    labels: Mapping[str, str]
    stage: bool
    snapshot: str
    # Another name for its ordinary user, who with `sudo` can become root.
    user: str
    sudo: bool
    # Ports to show on the loopback of the kernel's host, each as "HOST_PORT:PORT".
    publish: Sequence[str]
    # End it after this many seconds.
    timeout: float


class DefaultKernel:
    """The kernel of OXIOS_TOKEN, or else an embedded one. It stays until its last user leaves."""

    def __init__(self, mode: Blocking, terms: Mapping[str, Any], policy: str = "worker") -> None:
        self._mode, self._terms, self._policy = mode, terms, policy
        self.embedded = not os.environ.get("OXIOS_TOKEN")
        self._users: set[object] = set()
        self._opening: Any = None

    async def enter(self, user: object) -> Any:
        self._users.add(user)
        if not self._opening:
            self._stack = ExitStack()
            self._opening = self._mode.spawn(self._open(self._stack))
        return await self._mode.join(self._opening)

    async def _open(self, stack: ExitStack) -> Kernel | AsyncKernel:
        connect = _client.connect_async if isinstance(self._mode, Asyncio) else _client.connect
        if not self.embedded:
            return connect()
        # Nobody has said that the current folder may be changed, or even read.
        folder = tempfile.TemporaryDirectory(prefix="oxios-", ignore_cleanup_errors=True)
        options = {"policy": self._policy, "home": None, "unmask": ()}
        terms = {"workspace": stack.enter_context(folder), **self._terms}
        embedded = await self._mode.call(partial(EmbeddedKernel, options, terms))
        kernel = connect(embedded.address, embedded.token)
        kernel._embedded = embedded
        return kernel

    async def leave(self, user: object) -> None:
        self._users.discard(user)
        if self._users or not self._opening:
            return
        opening, stack, self._opening = self._opening, self._stack, None
        with suppress(Exception):
            await settled((await self._mode.join(opening)).close())
        await self._mode.call(stack.close)


class Session:
    """Creating and closing run beside the caller, so that an interruption loses no sandbox."""

    kernel: Kernel | AsyncKernel
    isolation: Isolation

    def __init__(
        self,
        mode: Blocking,
        source: Kernel | AsyncKernel | DefaultKernel | None,
        id: str | None,
        options: Options,
    ) -> None:
        if unknown := options.keys() - Options.__annotations__:
            raise TypeError(f"a sandbox has no option {min(unknown)!r}")
        if id is not None and options:
            raise InvalidRequest(f"{min(options)} is for a new sandbox, so it cannot go with id")
        wanted = (AsyncKernel, "AsyncSandbox") if isinstance(mode, Asyncio) else (Kernel, "Sandbox")
        if source is None:
            terms = Terms(root=options.get("root", False))
            if options.get("image"):
                terms["image"] = options["image"]
            if options.get("publish"):
                terms["publish"] = options["publish"]
            source = DefaultKernel(mode, {**terms, "auto_toolchains": True, "caches": True})
        elif not isinstance(source, (wanted[0], DefaultKernel)):
            given = type(source).__name__
            raise TypeError(f"oxios.{wanted[1]} takes an oxios.{wanted[0].__name__}, not {given}")
        self.mode, self.source, self.options = mode, source, options
        self.id = id or ""
        self.attached = id is not None
        self._opening: Any = None
        self._closing: Any = None
        self._lock = threading.Lock()

    @property
    def closed(self) -> bool:
        return self._closing is not None

    def check(self) -> None:
        if self.closed:
            raise Closed(f"the sandbox {self.id} has been closed")

    async def open(self) -> Kernel | AsyncKernel:
        """The first call creates the sandbox. If that fails, the next tries again."""
        with self._lock:
            self.check()
            opening = self._opening = self._opening or self.mode.spawn(self._open())
        try:
            await self.mode.join(opening)
        except Exception:
            if self._opening is opening:
                self._opening = None
            raise
        return self.kernel

    async def _open(self) -> None:
        source = self.source
        try:
            self.kernel = await source.enter(self) if isinstance(source, DefaultKernel) else source
            await (self._find() if self.attached else self._create())
        except Exception:
            await self._leave()
            raise

    async def _create(self) -> None:
        request: dict[str, Any] = dict(self.options)
        mounts = [
            Mount(source=os.fspath(source), target=os.fspath(target))
            for source, target in (request.pop("mounts", None) or {}).items()
        ]
        request["timeout_seconds"] = request.pop("timeout", None)
        made = await settled(self.kernel.sandboxes.create(mounts=mounts, **request))
        self.id, self.isolation = made.id, made.isolation

    async def _find(self) -> None:
        info = await self.info()
        self.options = Options(root=info.root, stage=info.stage, labels=dict(info.labels))
        self.isolation = info.isolation

    async def info(self) -> SandboxInfo:
        info: SandboxInfo
        for info in (await settled(self.kernel.sandboxes.list(id=self.id))).sandboxes:
            if info.id == self.id:
                return info
        raise NotFound(f"the sandbox {self.id!r} has ended, or is not in this token's reach")

    async def close(self) -> None:
        with self._lock:
            self._closing = self._closing or self.mode.spawn(self._close(self._opening))
        await self.mode.join(self._closing)

    async def _close(self, opening: Any) -> None:
        if not opening and not self.attached:
            return
        try:
            await (self.mode.join(opening) if opening else self._open())
        except Exception:
            return
        try:
            # It ends with its token, and the kernel forgets ended ones.
            with suppress(InvalidToken, NotFound):
                await settled(self.kernel.sandboxes.close(id=self.id))
        finally:
            await self._leave()

    async def _leave(self) -> None:
        if isinstance(self.source, DefaultKernel):
            await self.source.leave(self)
