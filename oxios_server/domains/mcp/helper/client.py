"""One session with one server, which lasts until the kernel stops the call.

It says `loaded`, then `ready`, or at any time `failed` or `changed`. The kernel sends an `id` with
a `tool` and its `arguments`, or with neither for the list of tools, and later perhaps `cancel`.
Each id gets any `progress`, and one reply: an `answer`, which is the kernel's own protobuf in
base64, or `refused`, or `unavailable`. A reply is `doubtful` if a new session might fare better.
"""

from __future__ import annotations

import base64
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import ClientSession, MCPError
from mcp.client.subscriptions import listen
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import (
    PARSE_ERROR,
    Implementation,
    PaginatedRequestParams,
    ToolListChangedNotification,
)
from pydantic import ValidationError

from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains import http
from oxios_server.domains.mcp.helper import messages
from oxios_server.domains.mcp.helper.lines import Lines
from oxios_server.domains.mcp.helper.remote import Http

_MAX_PAGES = 100
_ABOUT = Implementation(name="oxios", version=version("oxios"))


def serve(request: Message, caller: Caller) -> None:
    caller.send({"loaded": True})
    http.run(_Client(request, caller).live(), caller)


class _Client:
    # Set before the kernel hears `ready`, and so before it asks for anything.
    _session: ClientSession

    def __init__(self, request: Message, caller: Caller) -> None:
        self._name = request["name"]
        self._caller = caller
        self._under_way: dict[int, anyio.CancelScope] = {}
        self._link = (
            Http(request["remote"], request["max_bytes"], self._fail)
            if request["remote"]
            else Lines(caller.fds[0], request["max_bytes"], self._fail)
        )

    async def live(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._listen, tasks)
                async with self._link.streams() as streams, self._open(*streams) as self._session:
                    if await _greet(self._session):
                        tasks.start_soon(self._subscribe)
                    self._caller.send({"ready": True})
                    await anyio.sleep_forever()
        except Exception as error:
            self._broke(error)

    def _open(self, received: Any, send: Any) -> ClientSession:
        """It offers no sampling, roots or elicitation, so a server can ask for nothing."""
        return ClientSession(
            received,
            send,
            client_info=_ABOUT,
            message_handler=self._hear,
            # To validate results would be to run a stranger's regular expressions.
            validate_tool_results=False,
        )

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._caller.send({"changed": True})

    async def _subscribe(self) -> None:
        """A server of 2026 or later tells of changes only when it is asked to."""
        with suppress(Exception):
            async with listen(self._session, tools_list_changed=True) as changes:
                async for _ in changes:
                    self._caller.send({"changed": True})

    async def _listen(self, tasks: TaskGroup) -> None:
        try:
            while True:
                await anyio.wait_readable(self._caller.channel)
                if not (request := self._caller.receive()[0]):
                    return
                if "cancel" not in request:
                    self._link.expect(len(self._under_way) + 1)
                    self._under_way[request["id"]] = anyio.CancelScope()
                    tasks.start_soon(self._reply, request)
                elif scope := self._under_way.get(request["id"]):
                    scope.cancel()
        finally:
            # This also cuts short the SDK's farewell, which a server could stall.
            tasks.cancel_scope.cancel()

    async def _reply(self, request: Message) -> None:
        reply, server = {"unavailable": "it was cancelled"}, f"the MCP server {self._name}"
        with self._under_way[request["id"]]:
            try:
                reply = await self._answer(request)
            except SessionNotFoundError as error:
                self._broke(error)
            except ConnectionClosedError as error:
                if isinstance(self._link, Lines):
                    self._broke(error)
                self._link.doubtful = True
                reply = {"unavailable": f"{server} did not answer: {self._clean(error.message)}"}
            except Exception as error:
                reply = {"unavailable": f"{server} gave an answer that is not a valid result"}
                # The words for a parse error quote the answer, perhaps with a part of a secret.
                if isinstance(error, MCPError) and error.code != PARSE_ERROR:
                    reply = {
                        "refused": f"{server} refused the request: {self._clean(error.message)}"
                    }
        del self._under_way[request["id"]]
        doubtful, self._link.doubtful = self._link.doubtful, False
        self._caller.send({"id": request["id"], **reply, "doubtful": doubtful})

    async def _report(self, id: int, done: float, total: float | None, words: str | None) -> None:
        facts = {"progress": done, "total": total, "message": self._clean(words or "")}
        self._caller.send({"id": id, "progress": facts})

    async def _answer(self, request: Message) -> dict[str, str]:
        scrub = self._link.scrub
        if "tool" not in request:
            data = messages.listing(await _all_tools(self._session), scrub).SerializeToString()
        else:
            report: Any = partial(self._report, request["id"]) if request["progress"] else None
            answer = await self._session.call_tool(
                request["tool"], request["arguments"], progress_callback=report
            )
            try:
                data = messages.result(messages.plain(answer, scrub), scrub).SerializeToString()
            except (ValueError, OverflowError) as error:
                tool = f"{self._name}/{request['tool']}"
                return {"unavailable": f"{tool} ran, but its answer cannot be read: {error}"}
        return {"answer": base64.b64encode(data).decode()}

    def _fail(self, how: str) -> None:
        """Ends the connection. `how` follows the server's name, such as "does not speak MCP"."""
        self._caller.send({"failed": self._clean(how)})

    def _broke(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ValidationError):
            # Its text quotes a part of the answer, and a part of a secret cannot be scrubbed.
            self._fail("does not speak MCP")
        else:
            self._fail(f"failed: {str(error) or type(error).__name__}")

    def _clean(self, text: str) -> str:
        return self._link.scrub(text.encode(errors="replace")).decode(errors="replace")


async def _greet(session: ClientSession) -> bool:
    """True if it took the new handshake. Some servers exit or stall on any but the old."""
    try:
        await session.initialize()
    except ConnectionClosedError:
        raise
    except MCPError:
        await session.discover()
        # The session learns from this which arguments it must repeat as headers.
        await session.list_tools()
        return True
    return False


async def _all_tools(session: ClientSession) -> list[Any]:
    if not (session.server_capabilities and session.server_capabilities.tools):
        return []
    tools: list[Any] = []
    params = None
    for _ in range(_MAX_PAGES):
        page = await session.list_tools(params=params)
        tools += page.tools
        if not page.next_cursor:
            return tools
        params = PaginatedRequestParams(cursor=page.next_cursor)
    raise RuntimeError("the list has no end")
