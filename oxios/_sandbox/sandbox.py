"""A persistent sandbox, for asyncio."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from oxios._client import AsyncKernel
from oxios._sandbox.cells import Cell, CellSettings, run_cell
from oxios._sandbox.command import Command, Settings, run
from oxios._sandbox.files import AsyncFiles
from oxios._sandbox.modes import Asyncio, Opening, settled
from oxios._sandbox.process import AsyncProcess
from oxios._sandbox.results import Result
from oxios._sandbox.session import Options, Session
from oxios._sandbox.streams import MAX_OUTPUT
from oxios.errors import NotFound, WrongNode
from oxios.v1.sandboxes_pb2 import CommitSandboxResponse, DiffSandboxResponse

if TYPE_CHECKING:
    from oxios._ports.asynchronous import AsyncForward


class AsyncSandbox:
    """`Sandbox` for asyncio. It is created by `async with`, by `await`, or at its first use."""

    def __init__(
        self,
        kernel: AsyncKernel | None = None,
        *,
        id: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._session = Session(Asyncio(), kernel, id, options)

    @classmethod
    def _of(cls, session: Session) -> Self:
        box = cls.__new__(cls)
        box._session = session
        return box

    @property
    def id(self) -> str:
        """Empty until it has been created."""
        return self._session.id

    @property
    def kernel(self) -> AsyncKernel:
        return cast(AsyncKernel, self._session.kernel)

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._session)

    async def run(
        self,
        command: Command,
        *,
        check: bool = False,
        max_output: int = MAX_OUTPUT,
        **settings: Unpack[Settings],
    ) -> Result:
        """Runs a shell line, or a program with its arguments, to its end.

        The timeout defaults to 120 s. The result keeps the last `max_output` bytes of each stream.
        An interruption kills the command, and so does an error in a callback or in `stdin`.
        """
        result = await run(self._session, command, settings, max_output)
        return result.check() if check else result

    def start(self, command: Command, **settings: Unpack[Settings]) -> Opening[AsyncProcess]:
        """Starts a command in the background. Without `stdin`, its input stays open for `write`."""
        return Opening(AsyncProcess._start(self._session, command, settings))

    async def run_code(self, code: str, **settings: Unpack[CellSettings]) -> Cell:
        """Runs Python as a notebook cell, so that its variables are there for the next."""
        return await run_cell(self._session, code, settings)

    def forward(self, port: int, *, local_port: int = 0) -> Opening[AsyncForward]:
        """Shows one of its ports on this machine's loopback. See `Kernel.forward`."""

        async def start() -> AsyncForward:
            await self._session.open()
            return await self.kernel.forward(self.id, port, local_port=local_port)

        return Opening(start())

    async def processes(self) -> list[AsyncProcess]:
        """Those that `start` began here and that still run, whichever handle started them."""
        listed = await settled((await self._session.open()).processes.list())
        here = (each for each in listed.processes if each.running and each.sandbox_id == self.id)
        return [AsyncProcess(self._session, each.id) for each in here]

    async def running(self) -> bool:
        if self._session.closed:
            return False
        try:
            await self._session.open()
            await self._session.info()
        except WrongNode:
            raise
        except NotFound:
            return False
        return True

    async def set_timeout(self, seconds: float) -> None:
        """Ends it this long from now, and not when it was going to."""
        stub = (await self._session.open()).sandboxes
        await settled(stub.set_timeout(id=self.id, timeout_seconds=seconds))

    async def snapshot(self, *, label: str = "", private: bool = False) -> str:
        """Saves its own files, and returns an id to give a new sandbox as `snapshot`."""
        stub = (await self._session.open()).sandboxes
        return (await settled(stub.snapshot(id=self.id, label=label, private=private))).id

    def fork(self, **options: Unpack[Options]) -> Opening[AsyncSandbox]:
        """A new sandbox with a copy of this one's own files, and its options unless given."""
        return Opening(self._fork(options))

    async def _fork(self, changed: Options) -> AsyncSandbox:
        session, saved = self._session, await self.snapshot(private=True)
        options: Options = {**session.options, **changed, "snapshot": saved}
        if "image" not in changed:
            options.pop("image", None)
        if "publish" not in changed:
            # This one listens there.
            options.pop("publish", None)
        try:
            return await self._of(Session(session.mode, session.source, None, options))
        finally:
            await settled(session.kernel.snapshots.delete(id=saved))

    async def diff(self) -> DiffSandboxResponse:
        """With `stage`: what it has changed in the granted folders."""
        stub = (await self._session.open()).sandboxes
        reply = page = await settled(stub.diff(id=self.id))
        while page.stage.changes and (count := len(reply.stage.changes)) < page.stage.total_changes:
            page = await settled(stub.diff(id=self.id, offset=count))
            reply.stage.changes.extend(page.stage.changes)
        return reply

    async def commit(self, digest: str = "") -> CommitSandboxResponse:
        """Makes those changes real. With a diff's `digest`, only if they are still the same."""
        stub = (await self._session.open()).sandboxes
        return await settled(stub.commit(id=self.id, digest=digest))

    async def reset(self) -> None:
        """Throws those changes away."""
        await settled((await self._session.open()).sandboxes.reset(id=self.id))

    async def close(self) -> None:
        """Ends the sandbox, with all that runs in it."""
        await self._session.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            await self._session.open()
        except Exception:
            raise
        except BaseException:
            # Interrupted, so nobody else is going to close it.
            if not self._session.attached:
                await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<oxios.AsyncSandbox {self.id}>"
