"""The compact list: the core tools, and two more that find and call the rest."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from oxios._toolbox import Tool, core
from oxios._toolbox.arguments import Arguments
from oxios._toolbox.results import MAX_CHARS, Result, fit
from oxios.errors import InvalidRequest

_HITS, _MAX_QUERY = 5, 1000
FIND = Tool(
    "tools_find",
    "Finds more tools, with their schemas. Give what you want to do, or a tool's name, or nothing"
    " for all the names.",
    {"type": "object", "properties": {"query": {"type": "string"}}},
    read_only=True,
    destructive=False,
)
CALL = Tool(
    "tools_call",
    "Calls a tool that tools_find has given.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name"],
    },
    read_only=False,
    destructive=True,
)


def listing(tools: list[Tool]) -> list[Tool]:
    shown = core(tools)
    rest = {tool.name for tool in tools} - {tool.name for tool in shown}
    # A model looks only for what it has reason to think is there.
    groups = sorted({name.partition("__" if "__" in name else "_")[0] for name in rest})
    text = f"{FIND.description} There are tools for: {', '.join(groups) or 'nothing else'}."
    return [*shown, Tool(FIND.name, text, FIND.schema, True, False), CALL]


def find(tools: list[Tool], given: Mapping[str, Any]) -> Result:
    from oxios.agent.retrieval import Index

    query, held = given.get("query") or "", {tool.name: tool for tool in tools}
    if not isinstance(query, str) or given.keys() - {"query"} or len(query) > _MAX_QUERY:
        raise InvalidRequest(f"bad arguments: this tool takes query, of up to {_MAX_QUERY} letters")
    names = [word for word in query.replace(",", " ").split() if word in held]
    if not names:
        texts = {name: f"{name.replace('_', ' ')}. {held[name].description}" for name in held}
        names = [hit.key for hit in Index(texts).search(query, _HITS)]
    found = [
        json.dumps({"name": t.name, "description": t.description, "schema": t.schema})
        for t in map(held.__getitem__, names)
    ]
    return Result(fit("\n".join(found) or f"all tools: {', '.join(held)}", MAX_CHARS))


def unwrap(given: Mapping[str, Any]) -> tuple[str, Arguments]:
    match given:
        case {"name": str(name), **rest} if {*rest} <= {"arguments"}:
            if isinstance(inner := rest.get("arguments"), dict | str | None):
                return name, inner
    raise InvalidRequest("bad arguments: this tool takes name, and arguments as an object")
