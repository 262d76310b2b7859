"""Chat completions, as OpenAI and the many servers that follow it stream them."""

from __future__ import annotations

import base64
import itertools
import json
from collections.abc import Iterator
from typing import Any

import httpx2
import openai

from oxios.v1 import model_pb2 as pb
from oxios_server.domains.models.helper import chat_reasoning, ollama
from oxios_server.domains.models.helper.service import TIMEOUT, Broken, Service
from oxios_server.domains.models.history import is_mistral
from oxios_server.domains.models.provider import Draft, DraftCall

# Any other reason is a failure, such as "error" or DeepSeek's "insufficient_system_resource".
_ENDS = {
    **dict.fromkeys(("stop", "tool_calls", "function_call"), pb.REPLY_END_COMPLETE),
    # Together's, and what gateways pass on from the servers behind them.
    **dict.fromkeys(("eos", "eos_token", "stop_sequence"), pb.REPLY_END_COMPLETE),
    **dict.fromkeys(("end_turn", "tool_use"), pb.REPLY_END_COMPLETE),
    **dict.fromkeys(("length", "model_length", "max_tokens"), pb.REPLY_END_CUT),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation"), pb.REPLY_END_REFUSED),
    **dict.fromkeys(("prohibited_content", "blocklist", "spii"), pb.REPLY_END_REFUSED),
}


def sdk(service: Service, http: httpx2.AsyncClient) -> openai.AsyncOpenAI:
    # The SDK never holds the key, and is kept from looking for one.
    url = service.endpoint.base_url
    return openai.AsyncOpenAI(api_key="-", base_url=url, http_client=http, max_retries=0)


def data_url(image: pb.ChatImage) -> str:
    return f"data:{image.mime_type};base64,{base64.b64encode(image.data).decode()}"


async def generate(service: Service, request: pb.GenerateRequest, draft: Draft) -> None:
    endpoint = service.endpoint
    messages = list(_messages(request, endpoint.dialect))
    if endpoint.dialect == "mistral" or is_mistral(request.model):
        messages = list(_alternating(messages))
    body = {"messages": messages, **chat_reasoning.effort_fields(service)}
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        if service.tool_choice == "required":
            body["tool_choice"] = "required"
    if request.max_output_tokens:
        body[endpoint.limit_field] = request.max_output_tokens
    if endpoint.stream_options:
        body["stream_options"] = {"include_usage": True}
    async with service.client(draft) as http:
        reader = _Reader(draft)
        # As a body, since the SDK's own arguments have no place for the servers' additions.
        async with await sdk(service, http).chat.completions.create(
            model=request.model, messages=[], stream=True, timeout=TIMEOUT, extra_body=body
        ) as chunks:
            async for chunk in chunks:
                reader.read(chunk.to_dict(warnings=False))
        if endpoint.dialect == "ollama" and draft.end:
            await ollama.check(service, http, request, draft)


def _alternating(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Mistral's models refuse a user's turn straight after a tool's."""
    for at, message in enumerate(messages):
        if at and (messages[at - 1]["role"], message["role"]) == ("tool", "user"):
            yield {"role": "assistant", "content": "I have the results."}
        yield message


def _tool(tool: pb.ChatTool) -> dict[str, Any]:
    schema = json.loads(tool.schema)
    function = {"name": tool.name, "description": tool.description, "parameters": schema}
    return {"type": "function", "function": function}


def _messages(request: pb.GenerateRequest, dialect: str) -> Iterator[dict[str, Any]]:
    if request.system:
        yield {"role": "system", "content": request.system}
    for role, messages in itertools.groupby(request.messages, lambda message: message.role):
        if role == pb.CHAT_ROLE_TOOL:
            yield from _results(list(messages))
        elif role == pb.CHAT_ROLE_ASSISTANT:
            yield from (
                _assistant(each, dialect) for each in messages if each.text or each.tool_calls
            )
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
        parts.append({"type": "image_url", "image_url": {"url": data_url(image)}})
    return parts


def _assistant(message: pb.ChatMessage, dialect: str) -> dict[str, Any]:
    written: dict[str, Any] = {"role": "assistant", "content": message.text}
    for call in message.tool_calls:
        function = {"name": call.name, "arguments": call.arguments}
        entry = {"id": call.id, "type": "function", "function": function}
        written.setdefault("tool_calls", []).append(entry)
    chat_reasoning.restore(written, message, dialect)
    return written


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        # Where the latest call with each index is in the draft.
        self._places: dict[int | None, int] = {}
        self._refused = False

    def read(self, chunk: Any) -> None:
        draft, groq = self._draft, chunk.get("x_groq") or {}
        if usage := chunk.get("usage") or groq.get("usage"):
            read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
            # Some leave reasoning out of the second figure, and not out of the total.
            draft.report(read, max(written, (usage.get("total_tokens") or 0) - read))
        if groq.get("error"):
            raise Broken(groq["error"])
        for choice in (chunk.get("choices") or ())[:1]:
            if choice.get("error"):
                raise Broken(choice["error"])
            delta = choice.get("delta") or {}
            self._refused |= bool(delta.get("refusal"))
            draft.say(_text(delta.get("content")) or delta.get("refusal"))
            chat_reasoning.collect(delta, draft)
            for piece in delta.get("tool_calls") or ():
                self._add_to_call(piece)
            if reason := choice.get("finish_reason"):
                self._end(str(reason))

    def _end(self, reason: str) -> None:
        # Gemini gives its own reason after a colon.
        end = _ENDS.get(reason.partition(":")[0].lower())
        if end is None:
            raise Broken(f"it ended with the reason {reason!r}")
        # A later "stop" does not undo a cut.
        if self._draft.end in (pb.REPLY_END_UNSPECIFIED, pb.REPLY_END_COMPLETE):
            self._draft.end = pb.REPLY_END_REFUSED if self._refused else end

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
            draft.state[f"extra_content {self._places[index]}"] = draft.kept(extra)


def _text(content: Any) -> str | None:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return None if content is None else str(content)
