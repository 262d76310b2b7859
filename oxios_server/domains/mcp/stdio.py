"""A server in a sandbox, spoken to over its standard input and output."""

from __future__ import annotations

import asyncio
import json
import math
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from oxios.v1.exec_pb2 import Denial, RunResponse
from oxios_sandbox.process import STDERR, STDOUT, Outcome
from oxios_server.core import log
from oxios_server.domains.mcp.transport import Fail
from oxios_server.runtime.run import Run

# From one request to the next. Each line costs the kernel a parse.
_MAX_LINES = 10_000
_TAIL_BYTES = 400
_EXIT_SECONDS = 1


class Stdio:
    def __init__(self, run: Run, max_bytes: int, fail: Fail) -> None:
        self._run = run
        self._max_bytes = max_bytes
        self._fail = fail
        self._loop = asyncio.get_running_loop()
        # Unbounded here, because the pump bounds what goes in.
        self._inbox, self._received = anyio.create_memory_object_stream[Any](math.inf)
        self._line = bytearray()
        self._errors = b""
        self.expect()
        self._pumping = threading.Thread(target=self._pump, name="oxios-mcp-pump", daemon=True)
        self._pumping.start()

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        send, outbox = anyio.create_memory_object_stream[SessionMessage](0)

        async def write() -> None:
            async for item in outbox:
                line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
                await anyio.to_thread.run_sync(
                    self._run.instruct, line.encode(), abandon_on_cancel=True
                )

        with send, outbox, self._inbox, self._received:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(write)
                yield self._received, send
                tasks.cancel_scope.cancel()

    def expect(self) -> None:
        self._bytes = {STDOUT: len(self._line), STDERR: 0}
        self._lines = 0

    def denials(self) -> list[Denial]:
        return self._run.denials()

    def scrub(self, data: bytes) -> bytes:
        # A sandbox holds only placeholders.
        return data

    def close(self, *, gently: bool) -> None:
        if gently:
            self._run.process.close_stdin()
            self._pumping.join(_EXIT_SECONDS)
        if self._pumping.is_alive():
            self._run.process.kill(Outcome.CANCELLED, "the gateway stopped it")
        self._pumping.join()

    def _pump(self) -> None:
        try:
            with self._run:
                for stream, data in self._run.output():
                    if flood := self._take(stream, data):
                        self._fail(f"was stopped for flooding: it wrote more than {flood}")
                        return
                ending = self._ending(self._run.result())
        except Exception:
            log.failure("an MCP server's output was lost")
            ending = "was lost by the kernel"
        # Through the loop, so that it comes after any answer that was its last word.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._loop.call_later, 0.05, self._fail, ending)

    def _take(self, stream: int, data: bytes) -> str:
        """Returns the bound that has been passed, if one has."""
        self._bytes[stream] += len(data)
        if self._bytes[stream] > self._max_bytes:
            return f"{self._max_bytes} bytes for one request"
        if stream == STDERR:
            self._errors = (self._errors + data)[-_TAIL_BYTES:]
            return ""
        self._lines += data.count(b"\n")
        if self._lines > _MAX_LINES:
            return f"{_MAX_LINES} lines for one request"
        self._line += data
        if b"\n" in data:
            *lines, self._line = self._line.split(b"\n")
            for line in lines:
                self._deliver(line.decode("utf-8-sig", "replace"))
        return ""

    def _deliver(self, line: str) -> None:
        # Many servers print a banner or their log among their messages.
        with suppress(ValueError, RuntimeError):
            if "\\ud" in line.lower():
                # JavaScript that cuts text inside an emoji writes half a surrogate pair.
                text = json.dumps(json.loads(line), ensure_ascii=False)
                line = text.encode(errors="replace").decode()
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            self._loop.call_soon_threadsafe(self._post, SessionMessage(message))

    def _post(self, message: SessionMessage) -> None:
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._inbox.send_nowait(message)

    def _ending(self, result: RunResponse) -> str:
        text = f"ended: {result.message}" if result.message else ""
        text = text or f"exited with code {result.exit_code}"
        for denial in (*result.denials, *result.hints)[:2]:
            text += f"; {denial.message}" + (f" ({denial.flag})" if denial.flag else "")
        if errors := " ".join(self._errors.decode(errors="replace").split()):
            text += f"; its last error output: {errors}"
        return text
