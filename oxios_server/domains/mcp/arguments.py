"""A call's arguments, checked so that they cannot break the connection that other calls share."""

from __future__ import annotations

import json
from typing import Any

from oxios._shared.structs import depth_within, from_struct
from oxios.errors import InvalidRequest
from oxios.v1.mcp_pb2 import CallMcpToolRequest

_MAX_DEPTH = 100


def of(request: CallMcpToolRequest) -> Any:
    if not request.arguments_json:
        return from_struct(request.arguments)
    try:
        found = json.loads(request.arguments_json)
        # Refuses an infinity, a NaN and half a surrogate pair.
        json.dumps(found, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(found, dict) or not depth_within(found, _MAX_DEPTH):
        raise InvalidRequest(f"the arguments must be an object, of at most {_MAX_DEPTH} levels")
    return found
