"""The one tool that is no rpc: it makes a call of any other under an alias."""

from __future__ import annotations

from collections.abc import Collection

from oxios._toolbox.arguments import Arguments, as_object
from oxios._toolbox.tools import Tool
from oxios.errors import InvalidRequest

TOOL = Tool(
    "alias_call",
    "Calls a tool under an alias, from an approved security_request or a task that carries access."
    " Only calls made this way have the alias's authority. It may allow tools that you lack.",
    {
        "type": "object",
        "properties": {
            "alias": {"type": "string"},
            "tool": {"type": "string", "description": "Such as exec_run or files_write."},
            "arguments": {"type": "object", "description": "That tool's own arguments."},
        },
        "additionalProperties": False,
        "required": ["alias", "tool"],
    },
    read_only=False,
    destructive=True,
)


def beside(names: Collection[str]) -> list[Tool]:
    """It is offered only to a token that can come by an alias."""
    return [TOOL] if "security_request" in names or "a2a_receive" in names else []


def unwrap(name: str, given: Arguments) -> tuple[str, str, Arguments]:
    """The alias, if there is one, and the call to make."""
    if name != TOOL.name:
        return "", name, given
    match as_object(given):
        case {"alias": str(alias), "tool": str(tool), **rest} if alias and {*rest} <= {"arguments"}:
            inner = rest.get("arguments")
            if inner is None or isinstance(inner, dict | str):
                return alias, tool, inner
    raise InvalidRequest("bad arguments: this tool takes alias, tool, and arguments as an object")
