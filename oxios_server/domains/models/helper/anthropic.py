"""Anthropic's Messages API."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from typing import Any

import anthropic

from oxios.v1 import model_pb2 as pb
from oxios_server.domains.models.helper.service import TIMEOUT, Service
from oxios_server.domains.models.history import json_object
from oxios_server.domains.models.provider import Draft, DraftCall

# This API insists on a limit.
_MAX_TOKENS = 8192
_THOUGHTS = ("thinking", "redacted_thinking")
_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_ENDS = {
    "max_tokens": pb.REPLY_END_CUT,
    "model_context_window_exceeded": pb.REPLY_END_CUT,
    "refusal": pb.REPLY_END_REFUSED,
}


async def generate(service: Service, request: pb.GenerateRequest, draft: Draft) -> None:
    options: dict[str, Any] = {"messages": _messages(request)}
    if request.system:
        options["system"] = request.system
    if request.tools:
        options["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": json.loads(t.schema)}
            for t in request.tools
        ]
    if service.name == "anthropic":
        # An agent sends the same beginning at every step.
        options["cache_control"] = {"type": "ephemeral"}
    async with service.client(draft) as http:
        # The SDK never holds the key, and is kept from looking for one.
        sdk = anthropic.AsyncAnthropic(
            api_key="-", base_url=service.endpoint.base_url, http_client=http, max_retries=0
        )
        reader = _Reader(draft)
        async with await sdk.messages.create(
            model=request.model,
            max_tokens=request.max_output_tokens or _MAX_TOKENS,
            stream=True,
            timeout=TIMEOUT,
            **options,
        ) as events:
            async for event in events:
                reader.read(event.to_dict(warnings=False))


def _messages(request: pb.GenerateRequest) -> list[dict[str, Any]]:
    """Tool results are the user's, and all those of one turn go in one message."""
    turns: list[dict[str, Any]] = []
    for message in request.messages:
        role = "assistant" if message.role == pb.CHAT_ROLE_ASSISTANT else "user"
        for block in _blocks(message):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"].append(block)
    return turns


def _blocks(message: pb.ChatMessage) -> Iterator[dict[str, Any]]:
    images = list(map(_image, message.images))
    if message.role == pb.CHAT_ROLE_TOOL:
        result = {"tool_use_id": message.tool_call_id, "is_error": message.is_error}
        text = [{"type": "text", "text": message.text}] if message.text.strip() else []
        yield {
            "type": "tool_result",
            "content": text + images if images else message.text,
            **result,
        }
        return
    yield from images
    # The caller could have put anything there, such as a block that makes the provider fetch a URL.
    for block in (json_object(message.driver_state) or {}).values():
        if isinstance(block, dict) and block.get("type") in _THOUGHTS:
            yield block
    if message.text.strip():
        yield {"type": "text", "text": message.text}
    for call in message.tool_calls:
        given = json.loads(call.arguments)
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": given}


def _image(image: pb.ChatImage) -> dict[str, Any]:
    data = base64.b64encode(image.data).decode()
    source = {"type": "base64", "media_type": image.mime_type, "data": data}
    return {"type": "image", "source": source}


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._calls: dict[int, DraftCall] = {}
        self._usage: dict[str, Any] = {}

    def read(self, event: Any) -> None:
        draft, kind = self._draft, event["type"]
        if kind == "message_start":
            self._usage = event["message"].get("usage") or {}
        elif kind == "content_block_start":
            self._start(event["index"], event["content_block"])
        elif kind == "content_block_delta":
            self._extend(event["index"], event["delta"])
        elif kind == "message_delta" and (reason := event["delta"].get("stop_reason")):
            draft.end = _ENDS.get(reason, pb.REPLY_END_COMPLETE)
            if final := event.get("usage"):
                read = sum(final.get(name) or self._usage.get(name) or 0 for name in _INPUT)
                draft.report(read, final["output_tokens"])

    def _start(self, index: int, block: Any) -> None:
        draft = self._draft
        if block["type"] == "tool_use":
            self._calls[index] = DraftCall(draft.counted(block["id"]), draft.counted(block["name"]))
            draft.calls.append(self._calls[index])
        elif block["type"] in _THOUGHTS:
            draft.state[str(index)] = block
        else:
            draft.say(block.get("text"))

    def _extend(self, index: int, delta: Any) -> None:
        draft = self._draft
        if index in self._calls:
            self._calls[index].arguments.append(draft.counted(delta.get("partial_json")))
        elif thought := draft.state.get(str(index)):
            if "signature" in delta:
                thought["signature"] = delta["signature"]
            else:
                thought["thinking"] += draft.counted(delta.get("thinking"))
        else:
            draft.say(delta.get("text"))
