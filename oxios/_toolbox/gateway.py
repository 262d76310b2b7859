"""The gateway's tools, offered beside the kernel's own: `docs/search` as `docs__search`."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oxios._shared.structs import fill, from_struct
from oxios._shared.token import redact
from oxios._toolbox.output import fit, shares
from oxios._toolbox.tools import Tool
from oxios.errors import InvalidRequest
from oxios.v1 import options_pb2 as options
from oxios.v1.mcp_pb2 import CallMcpToolRequest, CallMcpToolResponse, McpTool

SEPARATOR = "__"
# The longest that every provider accepts.
_MAX_NAME = 64
# A longer text leaves no room for more.
_MAX_SEARCHED = 60_000


@dataclass(frozen=True)
class RelayedTool(Tool):
    # As its server listed it.
    listed: dict[str, Any]


def describe(tool: McpTool) -> Tool:
    name = tool.name.replace("/", SEPARATOR, 1)
    safe = re.sub("[^A-Za-z0-9_-]", "_", name)
    # Any name that does not lead straight back to its tool could be another's too.
    if safe.replace(SEPARATOR, "/", 1) != tool.name or len(name) > _MAX_NAME:
        safe = f"{safe[: _MAX_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    listed = json.loads(redact(tool.listed_json) or "{}")
    return RelayedTool(
        name=safe,
        description=redact(tool.description),
        schema={"type": "object", **(listed.get("inputSchema") or from_struct(tool.input_schema))},
        read_only=tool.effect == options.EFFECT_READ_ONLY,
        destructive=tool.effect == options.EFFECT_DESTRUCTIVE,
        listed=listed,
    )


def is_hashed(name: str) -> bool:
    """Whether only a list can say which tool it stands for."""
    return SEPARATOR in name and bool(re.search("_[0-9a-f]{8}$", name))


def set_arguments(request: CallMcpToolRequest, given: Mapping[str, Any]) -> None:
    """As JSON text, which is exact. An earlier kernel reads only the other form."""
    try:
        request.arguments_json = json.dumps(given)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"bad arguments: {error}") from None
    fill(request.arguments, given)


def structured(reply: CallMcpToolResponse) -> Any:
    if reply.structured_json:
        return json.loads(redact(reply.structured_json))
    return from_struct(reply.structured_content) if reply.HasField("structured_content") else None


def tells(text: str, value: Any) -> bool:
    """Whether the text has every fact of a structured result, which is then no use to a model."""
    if len(text) > _MAX_SEARCHED:
        return True
    if isinstance(value, dict | list):
        return all(
            tells(text, each) for each in (value.values() if isinstance(value, dict) else value)
        )
    spellings = (str(value), *(json.dumps(value, ensure_ascii=plain) for plain in (True, False)))
    return any(spelling in text for spelling in spellings)


def blocks(reply: CallMcpToolResponse, room: int) -> list[dict[str, Any]]:
    """As the server sent them, but that their text shares the room."""
    if not all(part.block_json for part in reply.content):
        return []
    found = [json.loads(redact(part.block_json)) for part in reply.content]
    sizes = shares([len(part.text) for part in reply.content], room)
    for block, part, size in zip(found, reply.content, sizes, strict=True):
        inner = block.get("resource") or block
        inner.update(dict.fromkeys(inner.keys() & {"data", "blob"}, part.data))
        if "text" in inner:
            inner["text"] = fit(part.text, size)
    return found
