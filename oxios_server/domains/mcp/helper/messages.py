"""MCP's tools and results, as the kernel's messages."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable
from typing import Any

from oxios._shared.structs import fill
from oxios.v1 import mcp_pb2 as pb
from oxios.v1 import options_pb2 as options

Scrub = Callable[[bytes], bytes]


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

    return clean(model.model_dump(by_alias=True, exclude_unset=True))


def _in_json(value: Any) -> bool:
    """Python servers write Infinity and NaN, as in a schema's `maximum`, and JSON has neither."""
    return not isinstance(value, float) or math.isfinite(value)


def listing(tools: list[Any], scrub: Scrub) -> pb.ListMcpToolsResponse:
    """By the tools' own names."""
    return pb.ListMcpToolsResponse(tools=[_tool(plain(each, scrub)) for each in tools])


def _tool(listed: dict[str, Any]) -> pb.McpTool:
    hints = listed.get("annotations") or {}
    effect = options.EFFECT_DESTRUCTIVE
    if hints.get("readOnlyHint"):
        effect = options.EFFECT_READ_ONLY
    elif hints.get("destructiveHint") is False:
        effect = options.EFFECT_ADDITIVE
    tool = pb.McpTool(
        name=listed["name"],
        description=listed.get("description") or listed.get("title") or "",
        effect=effect,
        listed_json=_text(listed),
    )
    fill(tool.input_schema, listed["inputSchema"])
    if listed.get("outputSchema"):
        fill(tool.output_schema, listed["outputSchema"])
    return tool


def result(answer: dict[str, Any], scrub: Scrub) -> pb.CallMcpToolResponse:
    """Raises ValueError."""
    reply = pb.CallMcpToolResponse(is_error=bool(answer.get("isError")))
    for block in answer["content"]:
        inner = block.get("resource") or block
        part = reply.content.add(
            type=block["type"],
            text=inner.get("text") or inner.get("name"),
            data=scrub(base64.b64decode(inner.get("data") or inner.get("blob") or "")),
            mime_type=inner.get("mimeType"),
            uri=inner.get("uri"),
        )
        inner.update(dict.fromkeys(inner.keys() & {"text", "data", "blob"}, ""))
        part.block_json = _text(block)
    if (structured := answer.get("structuredContent")) is not None:
        reply.structured_json = _text(structured)
        fill(reply.structured_content, structured)
    return reply


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
