"""A command that runs in the background."""

from __future__ import annotations

import signal
from collections import deque
from collections.abc import AsyncIterator, Coroutine
from contextlib import aclosing, suppress
from typing import Any, Self

from oxios._sandbox.command import Command, Settings, fields
from oxios._sandbox.modes import each, settled
from oxios._sandbox.results import Output, Result
from oxios._sandbox.session import Session
from oxios._sandbox.streams import MAX_OUTPUT, Callbacks, Data, Decoder, Tail, chunks, tell
from oxios.errors import Conflict, DeadlineExceeded, InvalidToken, NotFound
from oxios.v1.exec_pb2 import Terminal

_KILL = 9
_MAX_LINE = 1 << 20


class AsyncProcess:
    """Iterate over it for its output. Leaving an `async with` block kills it."""

    def __init__(self, session: Session, id: str) -> None:
        self.id = id
        # Output that iterating has missed, since the kernel keeps only the last 4 MiB.
        self.lost_bytes = 0
        self._session, self._stub = session, session.kernel.processes
        self._offset, self._decoder = 0, Decoder()
        self._unread: list[Output] = []
        self._lines: deque[str] = deque()
        # The start of the next one.
        self._line = ""
        self._reading: Any = None
        self._feeding: Any = None
        # From the caller's own callback or iterator.
        self._error: BaseException | None = None
        self._raised = False

    @classmethod
    async def _start(cls, session: Session, command: Command, settings: Settings) -> Self:
        kernel, mode = await session.open(), session.mode
        request = {**fields(session, command, settings), "paced": True}

        async def start() -> Self:
            return cls(session, (await settled(kernel.processes.start(**request))).id)

        async def abandon() -> None:
            with suppress(Exception):
                await (await mode.join(starting)).kill()

        starting = mode.spawn(start())
        try:
            process: Self = await mode.join(starting)
        except Exception:
            raise
        except BaseException:
            await mode.join(mode.spawn(abandon()))
            raise
        if any(settings.get(name) for name in Callbacks.__annotations__):
            process._reading = mode.spawn(process._guarded(process._collect(settings)))
        if (stdin := settings.get("stdin")) is not None:
            process._feeding = mode.spawn(process._guarded(process._feed(stdin)))
        return process

    async def _guarded(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            return await work
        except (Exception, SystemExit) as error:
            self._error = self._error or error
            with suppress(Exception):
                await self.signal(_KILL)
                await settled(self._stub.wait(id=self.id))

    async def _collect(self, callbacks: Callbacks, deadline: float | None = None) -> Result:
        tail, decoder = Tail(MAX_OUTPUT), Decoder()
        async with aclosing(self._replies(0, deadline)) as replies:
            async for reply in replies:
                tail.add(reply)
                for piece in decoder.pieces(reply):
                    await tell(callbacks, piece)
        return tail.result(reply.result)

    async def _feed(self, stdin: Data) -> None:
        async for chunk in chunks(stdin, self._session.mode):
            try:
                await self.write(chunk)
            except Conflict:
                return  # It need not read all of its input.
        await self.close_stdin()

    async def _replies(self, offset: int, deadline: float | None = None) -> Any:
        replies = self._stub.attach(id=self.id, offset=offset, deadline=deadline)
        try:
            async for reply in each(replies):
                yield reply
        finally:
            replies.cancel()

    def _check(self) -> None:
        if self._error:
            self._raised = True
            raise self._error

    async def __aiter__(self) -> AsyncIterator[Output]:
        """Each piece of output, from where the last loop left off, until the process ends."""
        self._session.check()
        async with aclosing(self._replies(self._offset)) as replies:
            while True:
                while self._unread:
                    yield self._unread.pop(0)
                if (reply := await anext(replies, None)) is None:
                    break
                self._offset = reply.next_offset
                self.lost_bytes += reply.lost_bytes
                self._unread += self._decoder.pieces(reply)
        self._check()

    async def lines(self) -> AsyncIterator[str]:
        """Likewise the lines of stdout, without their ends. One over 1 MiB comes in pieces."""
        output: Any = aiter(self)
        async with aclosing(output):
            while True:
                if self._lines:
                    yield self._lines.popleft().removesuffix("\r")
                elif (piece := await anext(output, None)) is None:
                    break
                elif piece.stream == "stdout":
                    *whole, self._line = (self._line + piece.text).split("\n")
                    self._lines += whole
                    if len(self._line) > _MAX_LINE:
                        self._lines.append(self._line)
                        self._line = ""
        line, self._line = self._line, ""
        if line:
            yield line

    async def write(self, data: Data) -> None:
        """Sends input. A line needs its newline."""
        self._session.check()
        async for chunk in chunks(data, self._session.mode):
            await settled(self._stub.write(id=self.id, stdin=chunk))

    async def close_stdin(self) -> None:
        self._session.check()
        with suppress(Conflict):
            await settled(self._stub.write(id=self.id, close=True))

    async def signal(self, number: int = signal.SIGTERM) -> None:
        """Sends it to the process's group."""
        self._session.check()
        await settled(self._stub.signal(id=self.id, signal=number))

    async def resize(self, rows: int, columns: int) -> None:
        self._session.check()
        await settled(self._stub.resize(id=self.id, terminal=Terminal(rows=rows, columns=columns)))

    async def running(self) -> bool:
        self._session.check()
        return await self._outlasts(0)

    async def _outlasts(self, seconds: float) -> bool:
        reply = await settled(self._stub.wait(id=self.id, timeout_seconds=max(seconds, 1e-6)))
        return reply.running

    async def wait(self, timeout: float | None = None, *, check: bool = False) -> Result:
        """Its result and output. After `timeout` it raises TimeoutError, and kills nothing."""
        self._session.check()
        # The kernel goes at the pace of the fastest reader, so callbacks must be the only one.
        if not self._reading:
            with suppress(DeadlineExceeded):
                return self._checked(await self._collect({}, timeout), check)
            if not await self._outlasts(0):
                return self._checked(await self._collect({}), check)
        elif timeout is None or not await self._outlasts(timeout):
            return self._checked(await self._session.mode.join(self._reading), check)
        raise TimeoutError(f"the process {self.id} is still running")

    def _checked(self, result: Result, check: bool) -> Result:
        self._check()
        return result.check() if check else result

    async def kill(self) -> None:
        """Kills its group, and waits until it has ended."""
        mode = self._session.mode
        await mode.join(mode.spawn(self._kill()))

    async def _kill(self) -> None:
        if self._feeding:
            self._feeding.cancel()
        if not self._session.closed:
            with suppress(InvalidToken, NotFound):
                await self.signal(_KILL)
                await settled(self._stub.wait(id=self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        await self.kill()
        if kind is None and self._reading:
            await self._session.mode.join(self._reading)
        if kind is None and not self._raised:
            self._check()

    def __repr__(self) -> str:
        return f"<oxios.AsyncProcess {self.id}>"
