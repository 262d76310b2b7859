"""Describes an rpc to a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from oxios._shared.catalog import Rpc, catalog, comment
from oxios._toolbox.fields import WELL_KNOWN, choices, is_needed, json_type, map_value
from oxios.v1 import options_pb2 as options


@dataclass(frozen=True)
class Tool:
    # Such as files_read.
    name: str
    description: str
    # The JSON schema of its arguments. It has no references, which some models cannot follow.
    schema: dict[str, Any]
    read_only: bool
    destructive: bool


def offered() -> dict[str, Rpc]:
    """The only rpcs that a model can call, by the names that it knows."""
    return {
        model_name(rpc.name): rpc
        for rpc in catalog().values()
        if rpc.listed and not (rpc.method.client_streaming or rpc.method.server_streaming)
    }


def model_name(dotted: str) -> str:
    return dotted.replace(".", "_")


def describe(rpc: Rpc) -> Tool:
    return Tool(
        name=model_name(rpc.name),
        description=rpc.description,
        schema=_object(rpc.method.input_type, ()),
        read_only=rpc.effect == options.EFFECT_READ_ONLY,
        destructive=rpc.effect == options.EFFECT_DESTRUCTIVE,
    )


def _object(message: Any, around: tuple[Any, ...]) -> dict[str, Any]:
    if message.full_name in WELL_KNOWN:
        return dict(WELL_KNOWN[message.full_name])
    if message in around:
        return {"type": "object"}
    schema: dict[str, Any] = {
        "type": "object",
        "properties": {f.name: _property(f, (*around, message)) for f in message.fields},
        "additionalProperties": False,
    }
    if required := [f.name for f in message.fields if is_needed(f)]:
        schema["required"] = required
    return schema


def _property(field: Any, around: tuple[Any, ...]) -> dict[str, Any]:
    schema: dict[str, Any]
    if values := map_value(field):
        schema = {"type": "object", "additionalProperties": _one(values, around)}
    elif field.is_repeated:
        schema = {"type": "array", "items": _one(field, around)}
    else:
        schema = _one(field, around)
    if text := comment(field.full_name):
        schema["description"] = text
    return schema


def _one(field: Any, around: tuple[Any, ...]) -> dict[str, Any]:
    if field.message_type:
        return _object(field.message_type, around)
    if field.enum_type:
        return {"type": "string", "enum": [k for k, v in choices(field.enum_type).items() if v]}
    return {"type": json_type(field)}
