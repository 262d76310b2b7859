"""A sandbox that shares no file with the host or with another, unless its config asks."""

from __future__ import annotations

import asyncio
import glob
import os
import posixpath
from contextlib import AsyncExitStack
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from oxios._client import AsyncKernel
from oxios._sandbox import AsyncSandbox
from oxios._sandbox.modes import Asyncio
from oxios._sandbox.session import DefaultKernel, Options
from oxios.errors import Unenforceable

_WORKSPACE = "/workspace"
_FIND = '[ -w . ] || cd ~; [ -w . ] || cd "$TMPDIR"; pwd -P'


class Config(BaseModel):
    """An embedded kernel grants what this names. With a token, this narrows it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    image: str = ""
    root: bool = False
    # With root: who commands and file calls act as, unless they say.
    user: str | None = None
    cwd: str = ""
    env: dict[str, str] = {}
    # Default: the token's hosts, which for an embedded kernel is none.
    net: list[str] | None = None
    # Folders of the kernel's host. Every sandbox with this config sees them.
    read: list[str] = []
    write: list[str] = []
    # From one of those to the path at which to show it.
    mounts: dict[str, str] = {}
    # Any others, such as memory or secrets.
    terms: dict[str, Any] = {}

    def __hash__(self) -> int:
        return hash((self.image, self.root, self.user, self.cwd))

    def _terms(self) -> dict[str, Any]:
        return {**self.terms, **({} if self.net is None else {"net": self.net})}

    def _folders(self) -> dict[str, Any]:
        return {"read": [*map(_absolute, self.read)], "write": [*map(_absolute, self.write)]}


def _absolute(path: str) -> str:
    return path if path.startswith("/") else os.path.abspath(path)


def default_kernel(config: Config) -> DefaultKernel:
    folders = config._folders()
    terms = {**config._terms(), **folders, "root": config.root, "image": config.image or None}
    # The policy hides only the workspace's own.
    secrets = [f"{glob.escape(path)}/.env" for path in (*folders["read"], *folders["write"])]
    return DefaultKernel(Asyncio(), {**terms, "hide": [*terms.get("hide", ()), *secrets]})


class PrivateSandbox:
    box: AsyncSandbox
    # Where to work: the image's folder, or else the home.
    cwd: str

    def __init__(self, source: AsyncKernel | DefaultKernel, config: Config) -> None:
        self._source, self.config = source, config
        self._stack = AsyncExitStack()
        self._opening: asyncio.Future[None] | None = None

    async def open(self, labels: dict[str, str], id: str | None = None) -> Self:
        """With `id`, it takes over that sandbox if it still runs and has these labels."""
        self._opening = asyncio.ensure_future(self._open(labels, id))
        try:
            await asyncio.shield(self._opening)
        except BaseException:
            await self.close()
            raise
        return self

    async def _open(self, labels: dict[str, str], id: str | None) -> None:
        kernel, config, narrower = self._source, self.config, self.config._terms()
        if isinstance(source := kernel, DefaultKernel):
            self._stack.push_async_callback(source.leave, self)
            kernel, narrower = await source.enter(self), {} if source.embedded else narrower
        assert isinstance(kernel, AsyncKernel)
        running = (await kernel.sandboxes.list()).sandboxes if id else []
        if any(info.id == id and labels.items() <= dict(info.labels).items() for info in running):
            self.box = AsyncSandbox(kernel, id=id)
        else:
            folders = config._folders()
            folders["workspace"] = folders["write"][0] if config.write else _WORKSPACE
            mounts = {_absolute(source): target for source, target in config.mounts.items()}
            options = Options(image=config.image, root=config.root, cwd=config.cwd, env=config.env)
            options["mounts"], options["labels"] = mounts, labels
            self.box = AsyncSandbox(kernel.narrow(**{**narrower, **folders}), **options)
        await self._stack.enter_async_context(self.box)
        self.user(None)
        self.cwd = config.cwd or await self._find_folder()

    def user(self, asked: str | None) -> str | None:
        """Who to act as. It is never someone whose permissions would not hold."""
        user = asked or self.config.user
        if user and not self.config.root:
            raise Unenforceable(f"cannot act as {user}", remedy="set root in the oxios config")
        if user not in (None, "root", "0") and self.box._session.isolation.users != "range":
            raise Unenforceable(f"cannot act as {user} on this host", remedy="run: oxios doctor")
        return user

    async def _find_folder(self) -> str:
        config = self.config
        line, cwd = (_FIND, None) if config.image or config.write else (f"cd ~; {_FIND}", "/")
        result = await self.box.run(["sh", "-c", line], cwd=cwd, user=config.user)
        return result.stdout.removesuffix("\n") if result.ok else await self.box.files.realpath()

    def path(self, path: str | None) -> str:
        return posixpath.join(self.cwd, path) if path else self.cwd

    async def close(self) -> None:
        mode = Asyncio()
        await mode.join(mode.spawn(self._close()))

    async def _close(self) -> None:
        if self._opening:
            await asyncio.wait([self._opening])
        await self._stack.aclose()
