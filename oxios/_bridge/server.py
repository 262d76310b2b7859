"""The MCP server itself, and its stdio form."""

from __future__ import annotations

import base64
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from oxios._client import connect_async
from oxios._shared.token import Token, redact
from oxios._toolbox import AsyncToolbox, Result, Tool
from oxios.errors import OxiosError

Context = ServerRequestContext[Any, Any]
_INSTRUCTIONS = (
    "These tools run in a sandbox that reaches only the folders and hosts that were granted."
    " A relative path starts at the workspace{}. When something is refused, the error names the"
    " flag that would allow it: only the user can add that, so tell them."
)


def build(toolbox: Callable[[Context], AsyncToolbox], workspace: str = "") -> Server[Any]:
    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        try:
            return types.ListToolsResult(tools=[*map(_tool, await toolbox(context).tools())])
        except OxiosError as error:
            raise MCPError(types.INTERNAL_ERROR, redact(str(error))) from None

    async def call_tool(
        context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        return _result(await toolbox(context).call(params.name, params.arguments))

    return Server(
        "oxios",
        version=version("oxios"),
        instructions=_INSTRUCTIONS.format(f", {workspace}" if workspace else ""),
        # No argument travels in a header. Without this, the SDK lists the tools at every call.
        get_tool_input_schema=lambda name: None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(address: str, token: Token) -> None:
    """Until standard input ends."""
    async with connect_async(address, token) as kernel:
        box = AsyncToolbox(kernel)
        server = build(lambda context: box, token._workspace)
        async with stdio_server() as (received, send):
            await server.run(received, send, server.create_initialization_options())


def _tool(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=tool.read_only, destructive_hint=tool.destructive)
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.schema, annotations=hints
    )


def _result(result: Result) -> types.CallToolResult:
    images = (
        types.ImageContent(data=base64.b64encode(image.data).decode(), mime_type=image.mime_type)
        for image in result.images
    )
    return types.CallToolResult(
        content=[types.TextContent(text=result.text), *images], is_error=result.is_error
    )
