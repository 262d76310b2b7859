"""A sandboxed server's input and output, which come here as one socket: a message on each line."""

from __future__ import annotations

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

# For an answer that was the server's last word to be sent on before its end is.
_LAST_WORD_SECONDS = 0.05


class Lines:
    # One failure of a pipe is the end of it.
    doubtful = False

    def __init__(self, fd: int, max_bytes: int, fail: Callable[[str], None]) -> None:
        self._fd = fd
        self._max_bytes = max_bytes
        self._fail = fail

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        """The SDK's transport."""
        reader, writer = await asyncio.open_unix_connection(
            sock=socket.socket(fileno=os.dup(self._fd)), limit=self._max_bytes
        )
        send, outbox = anyio.create_memory_object_stream[SessionMessage](0)
        inbox, received = anyio.create_memory_object_stream[SessionMessage](0)

        async def write() -> None:
            async for item in outbox:
                line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
                writer.write(line.encode())
                await writer.drain()

        async def read() -> None:
            while line := await reader.readline():
                # Many servers print a banner or their log among their messages.
                with suppress(ValueError, RuntimeError):
                    await inbox.send(_parsed(line.decode("utf-8-sig", "replace")))
            await anyio.sleep(_LAST_WORD_SECONDS)
            self._fail("closed its output")

        with closing(writer), send, outbox, inbox, received:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(write)
                tasks.start_soon(read)
                yield received, send
                tasks.cancel_scope.cancel()

    def expect(self, requests: int) -> None:
        """The kernel counts what its guest writes."""

    def scrub(self, data: bytes) -> bytes:
        # A sandbox holds only placeholders.
        return data


def _parsed(line: str) -> SessionMessage:
    if "\\ud" in line.lower():
        # JavaScript that cuts text inside an emoji writes half a surrogate pair.
        line = json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace").decode()
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
    except ValueError:
        # A broken answer fails its own call, which would otherwise wait for its timeout.
        match json.loads(line):
            case {"jsonrpc": _, "id": int(id), **rest} if "method" not in rest:
                error = ErrorData(code=PARSE_ERROR, message="")
                return SessionMessage(JSONRPCError(jsonrpc="2.0", id=id, error=error))
        raise
