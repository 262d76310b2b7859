"""Turns a model's arguments into a request. Each complaint says what to send instead."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from oxios._shared.catalog import Rpc
from oxios._shared.scopes import one_of
from oxios._shared.structs import MAX_EXACT
from oxios._toolbox.fields import WELL_KNOWN, choices, json_type, map_value
from oxios.errors import InvalidRequest

# An object, or its JSON text as some providers hand it over.
Arguments = Mapping[str, Any] | str | None


def as_object(arguments: Arguments) -> Mapping[str, Any]:
    try:
        given = arguments
        if isinstance(arguments, str):
            given = json.loads(arguments.strip() or "{}", object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the arguments are not JSON: {error}") from None
    if given is not None and not isinstance(given, Mapping):
        raise InvalidRequest("the arguments must be a JSON object")
    return given or {}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise InvalidRequest(f"bad arguments: {key!r} is given twice")
    return found


def request(rpc: Rpc, arguments: Mapping[str, Any]) -> Message:
    try:
        return json_format.ParseDict(_object(rpc.method.input_type, arguments, ""), rpc.request())
    except (json_format.ParseError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InvalidRequest(f"bad arguments: {' '.join(str(error).split())}") from None


def _object(message: Any, given: Any, where: str) -> Any:
    """The same in proto JSON."""
    if message.full_name in WELL_KNOWN:
        if WELL_KNOWN[message.full_name].get("type") == "object":
            _expect(isinstance(given, Mapping), where, "an object")
        _check_exact(given, where)
        return given
    _expect(isinstance(given, Mapping), where, "an object")
    converted: dict[str, Any] = {}
    for key, value in given.items():
        # Protobuf's look-up fails hard on half a surrogate pair.
        name = key if key.isascii() else ""
        field = message.fields_by_name.get(name) or message.fields_by_camelcase_name.get(name)
        at = f"{where}.{key}" if where else key
        if field is None:
            known = ", ".join(each.name for each in message.fields) or "none"
            raise ValueError(f"there is no {at!r}; {where or 'this tool'} takes: {known}")
        if value is not None:
            new = _field(field, value, at)
            if converted.setdefault(field.name, new) is not new and converted[field.name] != new:
                raise ValueError(f"{at} is given twice, in two spellings")
    return converted


def _field(field: Any, value: Any, where: str) -> Any:
    if values := map_value(field):
        _expect(isinstance(value, Mapping), where, "an object")
        return {key: _one(values, item, f"{where}.{key}") for key, item in value.items()}
    if field.is_repeated:
        _expect(isinstance(value, list | tuple), where, "an array")
        return [_one(field, item, f"{where}[{index}]") for index, item in enumerate(value)]
    return _one(field, value, where)


def _one(field: Any, value: Any, where: str) -> Any:
    if field.message_type:
        return _object(field.message_type, value, where)
    kind = json_type(field)
    if kind == "boolean":
        _expect(isinstance(value, bool), where, "true or false")
    elif kind != "string":
        # Models often quote numbers, and proto JSON takes those.
        _expect(type(value) in (int, float, str), where, "a number")
    else:
        _expect(isinstance(value, str), where, "a string")
    if field.enum_type and value not in field.enum_type.values_by_name:
        known = choices(field.enum_type)
        return known[one_of(value.lower(), known, where)]
    if field.type == field.TYPE_BYTES:
        # As a script gets them in a reply, so that one command's output can be another's input.
        return base64.b64encode(value.encode(errors="surrogateescape")).decode()
    return value


def _check_exact(value: Any, where: str) -> None:
    """An id that was silently rounded would name something else."""
    if isinstance(value, int) and abs(value) > MAX_EXACT:
        raise ValueError(f"{where} holds {value}, which is too large to pass exactly as a number")
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_exact(item, where)


def _expect(holds: bool, where: str, kind: str) -> None:
    if not holds:
        raise ValueError(f"{where} must be {kind}")
