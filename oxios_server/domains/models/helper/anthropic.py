"""Anthropic's Messages API."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import anthropic
import httpx2

from oxios.v1 import model_pb2 as pb
from oxios_server.domains.models import reasoning
from oxios_server.domains.models.helper.service import TIMEOUT, Broken, Service, look_up
from oxios_server.domains.models.provider import Draft, DraftCall

# This API insists on a limit. If the server does not tell the model's own, every Claude takes
# the second, and other makers' models the third.
_MOST_TOKENS, _CLAUDE_TOKENS, _OTHER_TOKENS = 64_000, 32_000, 8192
# For the models that take a budget for thinking in place of an effort.
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_000, "xhigh": 24_000, "max": 32_000}
_LEAST_BUDGET = 1024
_THOUGHTS = {"thinking": ("thinking", "signature"), "redacted_thinking": ("data",)}
_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
# Any other reason is a failure, such as "schema_enforcement_failed".
_ENDS = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), pb.REPLY_END_COMPLETE),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), pb.REPLY_END_CUT),
    "pause_turn": pb.REPLY_END_CUT,
    "refusal": pb.REPLY_END_REFUSED,
}
_MAX_KNOWN = 256
# What the Models API said, by its address for the model.
_known: dict[str, dict[str, Any]] = {}


async def generate(service: Service, request: pb.GenerateRequest, draft: Draft) -> None:
    options: dict[str, Any] = {"messages": _messages(request)}
    if request.system:
        options["system"] = request.system
    if request.tools:
        options["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": json.loads(t.schema)}
            for t in request.tools
        ]
        if service.tool_choice == "required":
            options["tool_choice"] = {"type": "any"}
    if service.endpoint.dialect == "anthropic":
        # An agent sends the same beginning at every step.
        options["cache_control"] = {"type": "ephemeral"}
    async with service.client(draft) as http:
        model = await _model(service, http, request.model)
        draft.set_context(model.get("max_input_tokens"))
        options["max_tokens"] = _limit(request, model)
        if service.effort:
            options |= _thinking(service.effort, model.get("capabilities") or {}, options)
        # The SDK never holds the key, and is kept from looking for one.
        sdk = anthropic.AsyncAnthropic(
            api_key="-", base_url=service.endpoint.base_url, http_client=http, max_retries=0
        )
        reader = _Reader(draft)
        async with await sdk.messages.create(
            model=request.model, stream=True, timeout=TIMEOUT, **options
        ) as events:
            async for event in events:
                reader.read(event.to_dict(warnings=False))


async def _model(service: Service, http: httpx2.AsyncClient, name: str) -> dict[str, Any]:
    """Its limits and capabilities. Only Anthropic's own models are asked about."""
    if not name.startswith("claude-"):
        return {}
    url = f"{service.endpoint.base_url.rstrip('/')}/v1/models/{quote(name, safe='')}"
    found = _known.get(url) or await look_up(http, url, **{"anthropic-version": "2023-06-01"})
    if found and len(_known) < _MAX_KNOWN:
        _known[url] = found
    return found


def _limit(request: pb.GenerateRequest, model: dict[str, Any]) -> int:
    if isinstance(most := model.get("max_tokens"), int) and most > 0:
        return min(request.max_output_tokens or _MOST_TOKENS, most)
    claude = "claude-" in request.model and "claude-3" not in request.model
    return request.max_output_tokens or (_CLAUDE_TOKENS if claude else _OTHER_TOKENS)


def _thinking(effort: str, capabilities: Any, options: dict[str, Any]) -> dict[str, Any]:
    """A model whose capabilities are not known is taken for a current one."""

    def can(*path: str) -> bool:
        found = capabilities
        for name in path:
            found = found.get(name) or {}
        return bool(found.get("supported")) or not capabilities

    if effort == "none" and can("thinking", "types", "disabled"):
        return {"thinking": {"type": "disabled"}}
    fields: dict[str, Any] = {}
    effort = effort if effort in _BUDGETS else "low"
    if can("effort"):
        fields["output_config"] = {"effort": effort if can("effort", effort) else "high"}
    budget = min(_BUDGETS[effort], options["max_tokens"] // 2)
    if can("thinking", "types", "adaptive"):
        fields["thinking"] = {"type": "adaptive"}
    elif can("thinking", "types", "enabled") and budget >= _LEAST_BUDGET and _may_think(options):
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    return fields


def _may_think(options: dict[str, Any]) -> bool:
    """With a budget, a run of tool calls must have begun with a thought, and none be forced."""
    first = None
    for turn in reversed(options["messages"]):
        kind = turn["content"][0]["type"]
        if turn["role"] == "assistant":
            first = kind
        elif kind != "tool_result":
            break
    return first in (None, *_THOUGHTS) and "tool_choice" not in options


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
        # It refuses an error that says nothing.
        plain = message.text if text or not message.is_error else "It failed."
        yield {"type": "tool_result", "content": text + images if images else plain, **result}
        return
    yield from images
    for note, part in reasoning.in_order(message):
        if isinstance(part, pb.ChatToolCall):
            given = json.loads(part.arguments)
            yield {"type": "tool_use", "id": part.id, "name": part.name, "input": given}
        elif part is not None:
            if part.strip():
                yield {"type": "text", "text": part}
        # Nothing else, such as a block that makes the provider fetch a URL.
        elif fields := _THOUGHTS.get(str(note.get("type"))):
            yield {name: note.get(name, "") for name in ("type", *fields)}


def _image(image: pb.ChatImage) -> dict[str, Any]:
    data = base64.b64encode(image.data).decode()
    source = {"type": "base64", "media_type": image.mime_type, "data": data}
    return {"type": "image", "source": source}


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._calls: dict[int, DraftCall] = {}
        self._notes: dict[int, dict[str, Any]] = {}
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
            draft.end = _ENDS.get(reason, pb.REPLY_END_CUT)
            if final := event.get("usage"):
                read = sum(final.get(name) or self._usage.get(name) or 0 for name in _INPUT)
                draft.report(read, final["output_tokens"])
            if reason not in _ENDS:
                raise Broken(f"it ended with the reason {reason!r}")

    def _start(self, index: int, block: Any) -> None:
        draft = self._draft
        if block["type"] == "tool_use":
            self._calls[index] = DraftCall(draft.counted(block["id"]), draft.counted(block["name"]))
            draft.calls.append(self._calls[index])
            draft.note({"type": "call"})
        elif block["type"] in _THOUGHTS:
            self._notes[index] = draft.note(block)
        else:
            self._extend(index, block)

    def _extend(self, index: int, delta: Any) -> None:
        draft = self._draft
        if index in self._calls:
            self._calls[index].arguments.append(draft.counted(delta.get("partial_json")))
            return
        if index not in self._notes:
            self._notes[index] = draft.note({"type": "text", "size": 0})
        note = self._notes[index]
        if note["type"] == "text":
            note["size"] += len(draft.say(delta.get("text")))
        elif "signature" in delta:
            note["signature"] = draft.kept(delta["signature"])
        else:
            note["thinking"] = note.get("thinking", "") + draft.counted(delta.get("thinking"))
