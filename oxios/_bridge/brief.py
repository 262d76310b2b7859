"""The full list, without what a model has no use for. A call may still give any argument."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from oxios._shared.narrowing import Holdings
from oxios._toolbox import Tool
from oxios._toolbox.gateway import RelayedTool

# These name an argument of every tool, of a group as in files.limit, or of one tool.
# Programs use them. The toolbox sizes a model's pages itself, and a shell does the rest.
_LEFT_OUT = {
    *("max_bytes", "max_chars", "tail_bytes", "max_output_bytes", "page_size", "patience_seconds"),
    *("arguments_json", "fuel", "mounts", "clear_env", "writable_root", "label", "labels", "paced"),
    *("private", "missing_ok", "programs_run.digest", "programs_run.sandbox_id", "code.context"),
    *("code.language", "code.env", "exec.terminal", "sandboxes.cwd", "browser.timeout_seconds"),
}
# The name says it all, or the tool's description or the server's instructions do.
_PLAIN = (
    *("env", "stdin", "cwd", "files.parents", "files.recursive", "files.append", "files.literal"),
    *("files.limit", "files.overwrite", "files.include_ignored", "files.sandbox_id", "files.path"),
    *("files.encoding", "files.dry_run", "code.code", "code.sandbox_id", "sandboxes.id"),
    *("processes.shell", "processes.argv", "processes.terminal", "processes.close"),
    *("processes.offset", "programs.name", "programs.query", "programs.timeout_seconds"),
    *("programs.limit", "components.timeout_seconds", "web.url", "web.timeout_seconds"),
    *("browser.submit", "browser.limit", "browser.text"),
)
_SHORTER = dict.fromkeys(_PLAIN, "") | {
    "exec.argv": "A program and its arguments, with no shell.",
    "exec.shell": "A bash command line.",
    "exec.timeout_seconds": "Default: 120.",
    "exec.sandbox_id": "Default: a fresh sandbox.",
    "exec.stage": "Hold its changes to files back, for stages_commit.",
    "exec.dry_run": "List its changes to files, and discard them.",
    "files_read.limit": "How many lines.",
    "files.column": "Characters to skip in the first line.",
    "files.verbatim": "Do not keep its encoding and line ends.",
    "files.globs": "Such as *.py or src/**/*.{ts,tsx}. !tests excludes.",
    "browser.sandbox_id": "The sandbox that localhost means. Give it each time.",
    "web.sandbox_id": "The sandbox that localhost means.",
    "processes.sandbox_id": "Run there, so that its other commands reach this on localhost.",
    "programs.args": "A command line's words. For a skill, also a command from its instructions.",
    "programs.file": "Default: SKILL.md.",
    "sandboxes.stage": "Hold its changes to files back, for sandboxes_commit.",
    "sandboxes.timeout_seconds": "End it after this long.",
    **dict.fromkeys(("stages.offset", "sandboxes.offset"), "How many changes to skip."),
}


def listing(tools: list[Tool], held: Holdings) -> list[Tool]:
    """`held` only shortens the list. The kernel decides what a call may do."""
    needs = {"root": held.root, "user": held.root, "sudo": held.root}
    needs |= {"image": bool(held.images), "publish": bool(held.publish)}
    unused = _LEFT_OUT | {name for name, is_held in needs.items() if not is_held}
    return [tool if isinstance(tool, RelayedTool) else _brief(tool, unused) for tool in tools]


def _brief(tool: Tool, unused: set[str]) -> Tool:
    schema = _open(tool.schema)
    shown = schema["properties"]
    for name in list(shown):
        keys = _keys(tool, name)
        if unused.intersection(keys) and name not in schema.get("required", ()):
            del shown[name]
        elif texts := [_SHORTER[key] for key in keys if key in _SHORTER]:
            shown[name].pop("description", None)
            shown[name] |= {"description": texts[0]} if texts[0] else {}
    return replace(tool, schema=schema)


def _keys(tool: Tool, name: str) -> tuple[str, ...]:
    return f"{tool.name}.{name}", f"{tool.name.partition('_')[0]}.{name}", name


def _open(schema: dict[str, Any]) -> dict[str, Any]:
    """A copy that lets a host pass other arguments on. The toolbox refuses unknown ones."""
    return {
        key: _open(value) if isinstance(value, dict) else value
        for key, value in schema.items()
        if (key, value) != ("additionalProperties", False)
    }
