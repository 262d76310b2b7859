"""What the schemas, the arguments and the results must agree on about a field."""

from __future__ import annotations

import re
from typing import Any

from oxios._shared.catalog import option
from oxios.v1 import options_pb2 as options

# Messages that have a JSON form of their own, with its schema.
WELL_KNOWN: dict[str, dict[str, Any]] = {
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.ListValue": {"type": "array", "items": {}},
    "google.protobuf.Value": {},
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string"},
}


def map_value(field: Any) -> Any:
    """The field of a map's values, or None if this is not a map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def is_needed(field: Any) -> bool:
    """Whether a model must give it."""
    return bool(option(field, options.required) or option(field, options.stated))


def choices(enum: Any) -> dict[str, int]:
    """An enum's numbers by short name: `timed_out` for OUTCOME_TIMED_OUT."""
    prefix = re.sub(r"(?<=.)([A-Z])", r"_\1", enum.name).upper() + "_"
    return {value.name.removeprefix(prefix).lower(): value.number for value in enum.values}


def json_type(field: Any) -> str:
    """The JSON type of one value of a field that is not a message."""
    if field.type == field.TYPE_BOOL:
        return "boolean"
    if field.type in (field.TYPE_DOUBLE, field.TYPE_FLOAT):
        return "number"
    if field.type in (field.TYPE_STRING, field.TYPE_BYTES, field.TYPE_ENUM):
        return "string"
    return "integer"
