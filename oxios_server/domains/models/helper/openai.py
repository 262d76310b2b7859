"""Chat completions, as OpenAI and the many servers that follow it stream them."""

from __future__ import annotations

import base64
import itertools
import json
from collections.abc import Iterator
from typing import Any

import openai

from oxios.v1 import model_pb2 as pb
from oxios_server.domains.models.helper.service import TIMEOUT, Service
from oxios_server.domains.models.history import json_object
from oxios_server.domains.models.provider import Draft, DraftCall

_ENDS = {"length": pb.REPLY_END_CUT, "content_filter": pb.REPLY_END_REFUSED}


async def generate(service: Service, request: pb.GenerateRequest, draft: Draft) -> None:
    endpoint = service.endpoint
    options: dict[str, Any] = {"messages": list(_messages(request))}
    if request.tools:
        options["tools"] = [_tool(tool) for tool in request.tools]
    if request.max_output_tokens:
        options[endpoint.limit_field] = request.max_output_tokens
    if endpoint.stream_options:
        options["stream_options"] = {"include_usage": True}
    async with service.client(draft) as http:
        # The SDK never holds the key, and is kept from looking for one.
        sdk = openai.AsyncOpenAI(
            api_key="-", base_url=endpoint.base_url, http_client=http, max_retries=0
        )
        reader = _Reader(draft)
        async with await sdk.chat.completions.create(
            model=request.model, stream=True, timeout=TIMEOUT, **options
        ) as chunks:
            async for chunk in chunks:
                reader.read(chunk.to_dict(warnings=False))


def _tool(tool: pb.ChatTool) -> dict[str, Any]:
    schema = json.loads(tool.schema)
    function = {"name": tool.name, "description": tool.description, "parameters": schema}
    return {"type": "function", "function": function}


def _messages(request: pb.GenerateRequest) -> Iterator[dict[str, Any]]:
    if request.system:
        yield {"role": "system", "content": request.system}
    for role, messages in itertools.groupby(request.messages, lambda message: message.role):
        if role == pb.CHAT_ROLE_TOOL:
            yield from _results(list(messages))
        elif role == pb.CHAT_ROLE_ASSISTANT:
            yield from map(_assistant, messages)
        else:
            for each in messages:
                content = _parts(each.text, each) if each.images else each.text
                yield {"role": "user", "content": content}


def _results(messages: list[pb.ChatMessage]) -> Iterator[dict[str, Any]]:
    """A tool's message takes only text, so its images follow the turn's last result."""
    parts = []
    for message in messages:
        yield {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text}
        if message.images:
            parts += _parts(f"From the result of the tool call {message.tool_call_id}:", message)
    if parts:
        yield {"role": "user", "content": parts}


def _parts(text: str, message: pb.ChatMessage) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    for image in message.images:
        url = f"data:{image.mime_type};base64,{base64.b64encode(image.data).decode()}"
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts


def _assistant(message: pb.ChatMessage) -> dict[str, Any]:
    state = json_object(message.driver_state) or {}
    written: dict[str, Any] = {"role": "assistant", "content": message.text}
    for at, call in enumerate(message.tool_calls):
        function = {"name": call.name, "arguments": call.arguments}
        entry = {"id": call.id, "type": "function", "function": function}
        # Gemini signs its calls, and refuses a conversation that has lost the signatures.
        if extra := state.get(f"extra_content {at}"):
            entry["extra_content"] = extra
        written.setdefault("tool_calls", []).append(entry)
    # DeepSeek wants the reasoning behind a call back.
    if message.tool_calls and "reasoning_content" in state:
        written["reasoning_content"] = state["reasoning_content"]
    return written


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        # Where the latest call with each index is in the draft.
        self._places: dict[int | None, int] = {}

    def read(self, chunk: Any) -> None:
        draft = self._draft
        if usage := chunk.get("usage"):
            read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
            # Some leave reasoning out of the second figure, and not out of the total.
            draft.report(read, max(written, (usage.get("total_tokens") or 0) - read))
        for choice in (chunk.get("choices") or ())[:1]:
            delta = choice.get("delta") or {}
            draft.say(_text(delta.get("content")) or delta.get("refusal"))
            if thought := draft.counted(delta.get("reasoning_content")):
                draft.state["reasoning_content"] = (
                    draft.state.get("reasoning_content", "") + thought
                )
            for piece in delta.get("tool_calls") or ():
                self._add_to_call(piece)
            if reason := choice.get("finish_reason"):
                draft.end = _ENDS.get(reason, pb.REPLY_END_COMPLETE)

    def _add_to_call(self, piece: Any) -> None:
        draft, index, id = self._draft, piece.get("index"), piece.get("id") or ""
        function = piece.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments")
        call = draft.calls[self._places[index]] if index in self._places else None
        # Some servers give every call the same index, or none. A new id then starts the next.
        if call is None or (name and call.name and (id not in ("", call.id) or index is None)):
            self._places[index] = len(draft.calls)
            draft.calls.append(call := DraftCall())
        call.id = call.id or draft.counted(id)
        call.name = call.name or draft.counted(name)
        text = json.dumps(arguments) if isinstance(arguments, dict) else arguments
        call.arguments.append(draft.counted(text))
        if extra := piece.get("extra_content"):
            draft.state[f"extra_content {self._places[index]}"] = extra


def _text(content: Any) -> str | None:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return None if content is None else str(content)
