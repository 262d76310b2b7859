"""Makes a conversation fit to send to one driver, whichever drivers wrote it."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Any

from oxios.errors import InvalidRequest
from oxios.v1 import model_pb2 as pb

_ROLES = (pb.CHAT_ROLE_USER, pb.CHAT_ROLE_ASSISTANT, pb.CHAT_ROLE_TOOL)
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGES = 100
# The ids of calls that a driver takes back. Mistral's models take only one form, wherever served.
_ANY_ID, _MISTRAL_ID = re.compile(r"[!-~]+"), re.compile("[a-zA-Z0-9]{9}")
_MISTRAL = re.compile(r"(mi[sx]|code|dev|magis|minis|pix|vox)s?tral", re.IGNORECASE)


def json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
        # Python reads NaN and half a surrogate pair, and no provider does.
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def images(request: pb.GenerateRequest) -> list[pb.ChatImage]:
    return [image for message in request.messages for image in message.images]


def is_mistral(name: str) -> bool:
    return bool(_MISTRAL.search(name))


def _check(asked: pb.GenerateRequest) -> None:
    if not asked.messages or any(message.role not in _ROLES for message in asked.messages):
        raise InvalidRequest("model.generate needs messages, each with a role")
    if asked.max_output_tokens < 0:
        raise InvalidRequest("max_output_tokens cannot be negative")
    for tool in asked.tools:
        if json_object(tool.schema) is None:
            raise InvalidRequest(f"the schema of the tool {tool.name!r} is not a JSON object")
    if len(images(asked)) > _MAX_IMAGES:
        raise InvalidRequest(f"a request can have at most {_MAX_IMAGES} images")
    if any(image.mime_type not in _PICTURES or not image.data for image in images(asked)):
        raise InvalidRequest(f"an image needs data, and one of the types {', '.join(_PICTURES)}")
    if any(each.images and each.role == pb.CHAT_ROLE_ASSISTANT for each in asked.messages):
        raise InvalidRequest("an assistant's message cannot have images")


def for_driver(asked: pb.GenerateRequest, driver: str) -> pb.GenerateRequest:
    _check(asked)
    request = pb.GenerateRequest()
    request.CopyFrom(asked)
    request.model = driver.partition("/")[2]
    form = _MISTRAL_ID if is_mistral(driver) else _ANY_ID
    offered = {tool.name for tool in request.tools}
    ids: dict[str, str] = {}
    for at, message in enumerate(request.messages):
        message.tool_call_id = ids.get(message.tool_call_id, message.tool_call_id)
        if message.driver != driver:
            message.driver_state = ""
        for call in message.tool_calls:
            # Nine letters and digits, never repeated, is the one form that all providers accept.
            portable = hashlib.sha256(f"{at} {call.id}".encode()).hexdigest()[:9]
            own = message.driver == driver and call.id not in ids and form.fullmatch(call.id)
            ids[call.id] = call.id if own else portable
            call.id = ids[call.id]
            # Or one slip of the model's would fail every later request.
            if json_object(call.arguments) is None:
                call.arguments = "{}"
            if call.name not in offered:
                call.name = re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "_"
    return request
