"""The MCP server itself, and its stdio form."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.stdio import stdio_server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from oxios._bridge import brief, compact, messages
from oxios._bridge.connection import Connection
from oxios._bridge.progress import Progress
from oxios._client import connect_async
from oxios._shared.token import Token, redact
from oxios._toolbox import AsyncToolbox, Result, results
from oxios._toolbox.arguments import Arguments
from oxios._toolbox.gateway import SEPARATOR
from oxios.errors import OxiosError

Context = ServerRequestContext[Any, Any]
_INSTRUCTIONS = (
    "These tools run in a sandbox that reaches only the folders and hosts that were granted."
    " A relative path starts at the workspace{}. Commands and file tools share a private /tmp,"
    " until this connection ends. With sandbox_id, from sandboxes_create, they act in that sandbox."
    " When something is refused, the error names the flag that would"
    " allow it: only the user can add that, so tell them."
)


class Bridge(Server[Any]):
    def __init__(
        self, connection: Callable[[Context], Connection], workspace: str = "", *, compact: bool
    ) -> None:
        self._connection, self._compact = connection, compact
        super().__init__(
            "oxios",
            version=version("oxios"),
            instructions=_INSTRUCTIONS.format(f", {workspace}" if workspace else ""),
            # No argument travels in a header. Without this, the SDK lists the tools at every call.
            get_tool_input_schema=lambda name: None,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=self._listen,
        )

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        connection = self._connection(context)
        await connection.watch(
            None if _is_modern(context) else context.session.send_tool_list_changed
        )
        try:
            tools = await connection.box.tools()
        except OxiosError as error:
            raise MCPError(types.INTERNAL_ERROR, redact(str(error))) from None
        shown = compact.listing(tools) if self._compact else brief.listing(tools, connection.held)
        return types.ListToolsResult(tools=[*map(messages.tool, shown)])

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        connection = self._connection(context)
        await connection.watch(None)
        return await connection.listen(context, params)

    async def _call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        box, given = self._connection(context).box, params.arguments or {}
        try:
            if params.name == compact.FIND.name:
                result = compact.find(await box.tools(), given)
            elif params.name == compact.CALL.name:
                result = await _with_progress(context, box, *compact.unwrap(given))
            else:
                result = await _with_progress(context, box, params.name, given)
                if await box.lacks(params.name, result):
                    raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {result.text}")
        except OxiosError as error:
            result = results.failure(error, results.MAX_CHARS)
        return messages.result(result, any_structure=_is_modern(context))


async def _with_progress(
    context: Context, box: AsyncToolbox, name: str, given: Arguments
) -> Result:
    if (context.meta or {}).get("progress_token") is None:
        return await box.call(name, given)
    progress = Progress(context.session.report_progress)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(progress.beat, SEPARATOR in name or name == "mcp_call")
        result = await box.call(name, given, progress.relay)
        tasks.cancel_scope.cancel()
    return result


def _is_modern(context: Context) -> bool:
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


async def serve_stdio(address: str, token: Token, *, compact: bool = False) -> None:
    """Until standard input ends."""
    async with connect_async(address, token) as kernel:
        with closing(Connection(kernel)) as connection:
            server = Bridge(lambda context: connection, token._workspace, compact=compact)
            async with stdio_server() as (received, send):
                await server.run(received, send, server.create_initialization_options())
