"""Tools and results in MCP's own form.

A host refuses a whole list for one tool that it cannot parse, so another server's are checked here.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import Any

import mcp_types as types

from oxios._toolbox import Result, Tool
from oxios._toolbox.gateway import RelayedTool

# What Python's regular expressions take and JavaScript's refuse, or might.
_DIALECT = re.compile(r"\\[^bBdDfnrsStuvwWx^$\\.*+?()\[\]{}|/]|\(\?[^:=!]|[*+?}]\+|\\[dsw]-[^\]]")


def tool(tool: Tool) -> types.Tool:
    hints = {"readOnlyHint": tool.read_only, "destructiveHint": tool.destructive}
    listed = {"name": tool.name, "description": tool.description}
    theirs = tool.listed if isinstance(tool, RelayedTool) else {}
    if title := theirs.get("title"):
        listed["title"] = title
    schemas = {"inputSchema": _plain(tool.schema)}
    if (output := theirs.get("outputSchema")) and _compiles(output):
        schemas["outputSchema"] = _plain(output)
    hints |= {
        key: value for key, value in (theirs.get("annotations") or {}).items() if value is not None
    }
    return types.Tool.model_validate({**listed, **schemas, "annotations": hints})


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """TypeScript's SDK takes no `true` or `false` for a property's schema, and no null."""
    schema = {
        k: v for k, v in schema.items() if v is not None or k not in ("properties", "required")
    }
    if "properties" in schema:
        schema["properties"] = {
            name: each if isinstance(each, dict) else {} if each else {"not": {}}
            for name, each in schema["properties"].items()
        }
    return schema


def _compiles(schema: dict[str, Any]) -> bool:
    """Hosts compile every output schema as they list. A result is relayed without one too."""
    from jsonschema import validators

    try:
        validators.validator_for(schema).check_schema(schema)
        for key, value in _keywords(schema):
            if key == "$id" or (key == "pattern" and _DIALECT.search(value.replace("\\\\", ""))):
                return False
            if key == "$ref":
                start, *steps = value.split("/")
                target = {"#": schema}[start]
                for step in steps:
                    target = target[int(step) if isinstance(target, list) else step]
    except Exception:
        return False
    return schema.get("type") == "object"


def _keywords(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        yield from ((key, each) for key, each in value.items() if isinstance(each, str))
        yield from (("pattern", each) for each in value.get("patternProperties", ()))
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _keywords(each)


def result(result: Result, *, any_structure: bool) -> types.CallToolResult:
    """Before 2026, a structured result had to be an object."""
    images = ({"type": "image", "data": i.data, "mimeType": i.mime_type} for i in result.images)
    blocks = result.blocks or ({"type": "text", "text": result.text}, *images)
    fields = {"content": [*map(_encoded, blocks)], "isError": result.is_error}
    if result.structured is not None and (any_structure or isinstance(result.structured, dict)):
        fields["structuredContent"] = result.structured
    return types.CallToolResult.model_validate(fields)


def _encoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encoded(each) for key, each in value.items()}
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value
