"""Protobuf's JSON-like messages, as the values that they were made from."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from oxios.errors import InvalidRequest

# A Struct has only doubles, which hold whole numbers up to this.
MAX_EXACT = 2**53
# Protobuf parses 100 levels of messages, and one level of JSON takes three.
MAX_DEPTH = 31


def from_struct(message: Message) -> Any:
    try:
        return tidy(json_format.MessageToDict(message))
    except (ValueError, json_format.SerializeToJsonError):
        raise InvalidRequest("JSON cannot hold an infinity or a NaN") from None


def depth_within(value: Any, depth: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(depth_within(item, depth - 1) for item in items)


def fill(message: Message, value: Any) -> None:
    """As nearly as it can hold the value: large numbers are rounded. Left unset if it cannot."""
    if depth_within(value):
        with suppress(json_format.ParseError, ValueError, OverflowError):
            message.MergeFrom(json_format.ParseDict(value, type(message)()))


def tidy(value: Any) -> Any:
    """3.0 becomes 3, which not every reader takes for the same. Keys get a stable order."""
    if isinstance(value, dict):
        return {key: tidy(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [tidy(item) for item in value]
    whole = isinstance(value, float) and value.is_integer() and abs(value) <= MAX_EXACT
    return int(value) if whole else value
