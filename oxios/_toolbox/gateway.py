"""The gateway's tools, offered beside the kernel's own: `docs/search` as `docs__search`."""

from __future__ import annotations

import hashlib
import re

from oxios._shared.structs import from_struct
from oxios._shared.token import redact
from oxios._toolbox.tools import Tool
from oxios.v1 import options_pb2 as options
from oxios.v1.mcp_pb2 import McpTool

SEPARATOR = "__"
# The longest that every provider accepts.
_MAX_NAME = 64


def describe(tool: McpTool) -> Tool:
    name = tool.name.replace("/", SEPARATOR, 1)
    safe = re.sub("[^A-Za-z0-9_-]", "_", name)
    # Any name that does not lead straight back to its tool could be another's too.
    if safe.replace(SEPARATOR, "/", 1) != tool.name or len(name) > _MAX_NAME:
        safe = f"{safe[: _MAX_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return Tool(
        name=safe,
        description=redact(tool.description),
        schema={"type": "object", **from_struct(tool.input_schema)},
        read_only=tool.effect == options.EFFECT_READ_ONLY,
        destructive=tool.effect == options.EFFECT_DESTRUCTIVE,
    )
