"""One token's session with one server, on a thread and an event loop of its own.

A connection never recovers. Whatever goes wrong ends it, and the next call makes a new one. No call
is sent twice, since it may have had its effect.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
from mcp import ClientSession, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import Implementation
from pydantic import ValidationError

from oxios.errors import DeadlineExceeded, InvalidRequest, OxiosError, Unavailable
from oxios_sandbox.errors import SandboxError
from oxios_server.core.work import Work
from oxios_server.domains.mcp.transport import Fail, Transport

T = TypeVar("T")
_AGAIN = "the next call starts it afresh"

# The SDK would print what servers say, unscrubbed, on the kernel's error output.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    """Finishes `work` once the server is gone."""

    link: Transport

    def __init__(
        self, name: str, open: Callable[[Fail], Transport], work: Work, start: float, idle: float
    ) -> None:
        self.name = name
        self.used_at = time.monotonic()
        self._open, self._work, self._start, self._idle = open, work, start, idle
        self._lock = threading.Lock()
        self._users = 0
        self._gently = False
        self._ready: Future[tuple[ClientSession, asyncio.AbstractEventLoop]] = Future()
        # Holds what the calls under way are told.
        self._ended: Future[Exception] = Future()
        work.on_stop(lambda why: self.end(why.error))
        threading.Thread(target=self._run, name="oxios-mcp", daemon=True).start()

    @property
    def ended(self) -> bool:
        return self._ended.done()

    def hold(self) -> bool:
        """Keeps it from idling until `release`. False if it has ended."""
        with self._lock:
            self._users += 1
            return not self.ended

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            self.used_at = time.monotonic()

    def retire(self, unused_for: float = 0) -> bool:
        """Ends it, unless it is in use."""
        with self._lock:
            if self._users or time.monotonic() < self.used_at + unused_for:
                return False
            self._gently = True
            self.end(Unavailable(f"the MCP server {self.name} was idle"))
            return True

    def end(self, why: Exception) -> None:
        """Does not wait. The first cause is the one reported."""
        with suppress(InvalidStateError):
            self._ended.set_result(why)

    def wait_ready(self, caller: Work) -> None:
        self._wait(self._ready, caller, self._start, "start")

    def ask(
        self, request: Callable[[ClientSession], Awaitable[T]], caller: Work, seconds: float
    ) -> T:
        """Raises OxiosError. Stopping `caller` cancels the request, and leaves the server."""
        self.wait_ready(caller)
        session, loop = self._ready.result()
        self.link.expect()
        asking = self._answer(request, session)
        try:
            answer = asyncio.run_coroutine_threadsafe(asking, loop)
        except RuntimeError:
            asking.close()
            raise self._ended.result() from None
        try:
            self._wait(answer, caller, seconds, "answer")
            return answer.result()
        finally:
            with suppress(RuntimeError):
                answer.cancel()

    def _wait(self, future: Future[Any], caller: Work, seconds: float, verb: str) -> None:
        stopped: Future[Any] = Future()
        caller.on_stop(stopped.set_result)
        wait([future, self._ended, stopped], min(seconds, threading.TIMEOUT_MAX), FIRST_COMPLETED)
        caller.check()
        if future.done() and not future.cancelled() and not future.exception():
            return
        if not future.done():
            late = f"the MCP server {self.name} did not {verb} within {seconds:g} s"
            self.end(DeadlineExceeded(f"{late}, and was stopped", remedy=_AGAIN))
        if self.ended:
            raise self._ended.result()

    async def _answer(
        self, request: Callable[[ClientSession], Awaitable[T]], session: ClientSession
    ) -> T:
        try:
            return await request(session)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self._broke(error)
            raise
        except MCPError as error:
            said = self._clean(error.message)
            raise InvalidRequest(
                f"the MCP server {self.name} refused the request: {said}"
            ) from None
        except (ValidationError, RuntimeError):
            raise Unavailable(
                f"the MCP server {self.name} gave an answer that is not a valid, finished result"
            ) from None

    def _fail(self, how: str) -> None:
        self.end(Unavailable(f"the MCP server {self.name} {self._clean(how)}", remedy=_AGAIN))

    def _broke(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, OxiosError | SandboxError):
            self.end(error)
        elif isinstance(error, ValidationError):
            # Its text quotes a part of the answer, and a part of a secret cannot be scrubbed.
            self._fail("does not speak MCP")
        else:
            self._fail(f"failed: {str(error) or type(error).__name__}")

    def _clean(self, text: str) -> str:
        data = text.encode(errors="replace")
        data = self.link.scrub(data) if hasattr(self, "link") else data
        return " ".join(data.decode(errors="replace").split())

    def _run(self) -> None:
        try:
            anyio.run(self._live)
        except BaseException as error:
            self._broke(error)
        finally:
            try:
                if hasattr(self, "link"):
                    self.link.close(gently=self._gently)
            finally:
                self._work.finish()

    async def _live(self) -> None:
        loop = asyncio.get_running_loop()
        self.link = self._open(self._fail)
        with anyio.CancelScope() as scope:

            def cancel(_: object) -> None:
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(scope.cancel)

            self._ended.add_done_callback(cancel)
            async with self.link.streams() as (received, send), _session(received, send) as session:
                await _greet(session)
                self._ready.set_result((session, loop))
                while not self.retire(self._idle):
                    await anyio.sleep(min(self._idle, 1))


def _session(received: Any, send: Any) -> ClientSession:
    """It offers no sampling, roots or elicitation, so a server can ask the kernel for nothing."""
    return ClientSession(
        received,
        send,
        client_info=Implementation(name="oxios", version=version("oxios")),
        # That would run a stranger's regular expressions in the kernel.
        validate_tool_results=False,
    )


async def _greet(session: ClientSession) -> None:
    """The old handshake goes first: some servers exit or stall on any other opening."""
    try:
        await session.initialize()
    except ConnectionClosedError:
        raise
    except MCPError:
        await session.discover()
        # The session learns from this which arguments it must repeat as headers.
        await session.list_tools()
