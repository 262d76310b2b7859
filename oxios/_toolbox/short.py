"""The few tools that nearly every task needs, in short forms that fit a small context.

A short form leaves out the rarer arguments. A call may still give them.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from oxios._toolbox.tools import Tool

# Each tool's description, and the arguments that are shown, with what their names do not say.
_SHORT: dict[str, tuple[str, dict[str, str]]] = {
    "exec_run": (
        "Runs a command in a sandbox, and returns its exit code and output. Give shell or argv."
        " Nothing that it starts outlives it.",
        {
            "shell": "A bash command line.",
            "argv": "A program and its arguments.",
            "cwd": "",
            "timeout_seconds": "Default: 120.",
        },
    ),
    "files_read": (
        "Reads a file. If the reply is truncated, go on from next_offset.",
        {"path": "", "offset": "The first line, from 1.", "limit": "How many lines."},
    ),
    "files_write": ("Creates or replaces a text file, and its folders.", {"path": "", "text": ""}),
    "files_edit": (
        "Replaces exact text in a file. Each old text must occur exactly once.",
        {"path": "", "edits": ""},
    ),
    "files_ls": ("Lists one folder, by default the workspace.", {"path": ""}),
    "files_find": (
        "Finds files by name, at any depth.",
        {"globs": "Such as *.py or src/**/test_*.", "path": ""},
    ),
    "files_grep": (
        "Finds the lines that match a regular expression, in a folder or a file.",
        {"pattern": "", "path": "", "globs": "Only these files, such as *.py."},
    ),
    "security_request": (
        "Asks a person for access that you lack, and waits. If approved, use the alias that it"
        " returns with alias_call.",
        {
            "access": "As little as will do: paths to read or write, net as HOST[:PORT], secrets as"
            " NAME@HOST, allow as DOMAIN:RIGHT.",
            "reason": "",
        },
    ),
    "alias_call": (
        "Calls a tool with an alias's access, even a tool that you lack.",
        {"alias": "", "tool": "", "arguments": ""},
    ),
}
CORE = tuple(_SHORT)


def core(tools: Iterable[Tool]) -> list[Tool]:
    """The core tools among these, in their short forms, and always in the same order."""
    held = {tool.name: tool for tool in tools}
    return [short(held[name]) for name in CORE if name in held]


def short(tool: Tool) -> Tool:
    """Any other than a core tool is returned as it is."""
    if tool.name not in _SHORT:
        return tool
    description, shown = _SHORT[tool.name]
    schema = _bare(tool.schema)
    schema["properties"] = {
        name: schema["properties"][name] | ({"description": text} if text else {})
        for name, text in shown.items()
    }
    return replace(tool, description=description, schema=schema)


def _bare(schema: dict[str, Any]) -> dict[str, Any]:
    bare = {key: value for key, value in schema.items() if key in ("type", "enum", "required")}
    if "items" in schema:
        bare["items"] = _bare(schema["items"])
    if "properties" in schema:
        bare["properties"] = {name: _bare(each) for name, each in schema["properties"].items()}
    return bare
