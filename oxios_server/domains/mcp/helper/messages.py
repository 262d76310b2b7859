"""MCP's tools and results, as the kernel's messages."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable
from typing import Any

from google.protobuf import json_format

from oxios.v1 import mcp_pb2 as pb
from oxios.v1 import options_pb2 as options

Scrub = Callable[[bytes], bytes]
# Protobuf parses 100 levels of messages, and one level of JSON takes three.
_MAX_DEPTH = 31


def plain(model: Any, scrub: Scrub) -> Any:
    """The SDK's object as JSON, without credentials."""

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {clean(key): clean(item) for key, item in value.items() if _in_json(item)}
        if isinstance(value, list):
            return [clean(item) for item in value]
        if not _in_json(value):
            return None
        if isinstance(value, str):
            return scrub(value.encode(errors="replace")).decode(errors="replace")
        return value

    return clean(model.model_dump(by_alias=True))


def _in_json(value: Any) -> bool:
    """Python servers write Infinity and NaN, as in a schema's `maximum`, and JSON has neither."""
    return not isinstance(value, float) or math.isfinite(value)


def listing(tools: list[Any], scrub: Scrub) -> pb.ListMcpToolsResponse:
    """By the tools' own names. The `server` of a failure is the name of its tool."""
    reply = pb.ListMcpToolsResponse()
    for listed in (plain(each, scrub) for each in tools):
        try:
            reply.tools.append(_tool(listed))
        except (ValueError, OverflowError) as error:
            reply.failures.add(server=listed["name"], message=str(error))
    return reply


def _tool(listed: dict[str, Any]) -> pb.McpTool:
    """Raises ValueError."""
    hints = listed.get("annotations") or {}
    effect = options.EFFECT_DESTRUCTIVE
    if hints.get("readOnlyHint"):
        effect = options.EFFECT_READ_ONLY
    elif hints.get("destructiveHint") is False:
        effect = options.EFFECT_ADDITIVE
    if not _fits(listed["inputSchema"]):
        raise ValueError(f"the schema of {listed['name']} is more than {_MAX_DEPTH} levels deep")
    return pb.McpTool(
        name=listed["name"],
        description=listed.get("description") or listed.get("title") or "",
        input_schema=listed["inputSchema"],
        output_schema=listed.get("outputSchema") if _fits(listed.get("outputSchema")) else None,
        effect=effect,
    )


def result(answer: dict[str, Any], scrub: Scrub) -> pb.CallMcpToolResponse:
    """Raises ValueError."""
    reply = pb.CallMcpToolResponse(is_error=bool(answer.get("isError")))
    for block in answer["content"]:
        inner = block.get("resource") or block
        reply.content.add(
            type=block["type"],
            text=inner.get("text") or inner.get("name"),
            data=scrub(base64.b64decode(inner.get("data") or inner.get("blob") or "")),
            mime_type=inner.get("mimeType"),
            uri=inner.get("uri"),
        )
    if (structured := answer.get("structuredContent")) is not None:
        if not _fits(structured):
            raise ValueError(f"it is more than {_MAX_DEPTH} levels deep")
        json_format.ParseDict(structured, reply.structured_content)
    return reply


def _fits(value: Any, depth: int = _MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_fits(item, depth - 1) for item in items)
