"""OpenAI's Responses API. It stores nothing, so its reasoning travels encrypted with the reply."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from oxios.v1 import model_pb2 as pb
from oxios_server.domains.models import reasoning
from oxios_server.domains.models.helper.openai import data_url, sdk
from oxios_server.domains.models.helper.service import TIMEOUT, Broken, Service
from oxios_server.domains.models.provider import Draft, DraftCall

# It refuses a lower limit.
_LEAST_TOKENS = 16
_NO_REASONING = ("gpt-3", "gpt-4", "chatgpt-", "ft:gpt-3", "ft:gpt-4")
_ENDS = {"max_output_tokens": pb.REPLY_END_CUT, "content_filter": pb.REPLY_END_REFUSED}


async def generate(service: Service, request: pb.GenerateRequest, draft: Draft) -> None:
    body: dict[str, Any] = {"store": False}
    body["input"] = [item for message in request.messages for item in _items(message)]
    if request.system:
        body["instructions"] = request.system
    if request.tools:
        body["tools"] = list(map(_tool, request.tools))
        if service.tool_choice == "required":
            body["tool_choice"] = "required"
    if request.max_output_tokens:
        body["max_output_tokens"] = max(request.max_output_tokens, _LEAST_TOKENS)
    if not request.model.startswith(_NO_REASONING):
        body["include"] = ["reasoning.encrypted_content"]
    if service.effort:
        body["reasoning"] = {"effort": service.effort}
    async with service.client(draft) as http:
        reader = _Reader(draft)
        async with await sdk(service, http).responses.create(
            model=request.model, stream=True, timeout=TIMEOUT, extra_body=body
        ) as events:
            async for event in events:
                reader.read(event.to_dict(warnings=False))


def _tool(tool: pb.ChatTool) -> dict[str, Any]:
    named = {"type": "function", "name": tool.name, "description": tool.description}
    # Left out, it is strict, which makes the model fill in every optional argument.
    return {**named, "parameters": json.loads(tool.schema), "strict": False}


def _items(message: pb.ChatMessage) -> Iterator[dict[str, Any]]:
    if message.role == pb.CHAT_ROLE_ASSISTANT:
        yield from _assistant(message)
        return
    parts = [{"type": "input_text", "text": message.text}] if message.text else []
    for image in message.images:
        parts.append({"type": "input_image", "image_url": data_url(image), "detail": "auto"})
    content = parts if message.images else message.text
    if message.role == pb.CHAT_ROLE_TOOL:
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": content}
    else:
        yield {"type": "message", "role": "user", "content": content}


def _assistant(message: pb.ChatMessage) -> Iterator[dict[str, Any]]:
    parts = reasoning.in_order(message)
    # An item's id ties it to the reasoning before it: it refuses either without the other.
    tied = all(_thought(note) for note, part in parts if part is None)
    while parts and parts[-1][1] is None:
        parts.pop()
    for note, part in parts:
        id = {"id": note["id"]} if tied and isinstance(note.get("id"), str) else {}
        if part is None:
            if tied:
                yield _thought(note)
        elif not isinstance(part, str):
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            yield {"type": "function_call", **id, **call}
        elif part or id:
            item: dict[str, Any] = {"type": "message", "role": "assistant", "content": part}
            if id:
                text = {"type": "output_text", "text": part, "annotations": []}
                item |= {**id, "status": "completed", "content": [text]}
            if note.get("phase") in ("commentary", "final_answer"):
                item["phase"] = note["phase"]
            yield item


def _thought(note: dict[str, Any]) -> dict[str, Any]:
    """Only one that is whole. A bare id would have the provider look in the account's store."""
    held = {name: note[name] for name in ("encrypted_content", "content") if note.get(name)}
    if note.get("type") != "reasoning" or not held:
        return {}
    return {"type": "reasoning", "id": note.get("id"), "summary": note.get("summary") or [], **held}


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        # The characters said in all, and how many of those belong to finished messages.
        self._said = self._noted = 0
        self._refused = False

    def read(self, event: Any) -> None:
        kind = event["type"]
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._refused |= kind == "response.refusal.delta"
            self._said += len(self._draft.say(event["delta"]))
        elif kind.endswith(".delta"):
            # The whole of it comes with its item.
            self._draft.counted(event.get("delta"))
        elif kind == "response.output_item.done":
            self._take(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._end(kind.removeprefix("response."), event["response"])
        elif kind == "error":
            raise Broken(event)

    def _take(self, item: Any) -> None:
        draft, kind = self._draft, item["type"]
        if kind == "reasoning":
            draft.note(item)
        elif kind == "function_call":
            call = DraftCall(draft.kept(item.get("call_id")), draft.kept(item["name"]))
            call.arguments.append(draft.kept(item["arguments"]))
            draft.calls.append(call)
            draft.note({"type": "call", "id": item.get("id")})
        elif kind == "message":
            content = item.get("content") or ()
            self._refused |= any(part["type"] == "refusal" for part in content)
            if self._said == self._noted:
                whole = "".join(part.get("text") or part.get("refusal") or "" for part in content)
                self._said += len(draft.say(whole))
            size, self._noted = self._said - self._noted, self._said
            draft.note(
                {"type": "text", "size": size, "id": item.get("id"), "phase": item.get("phase")}
            )

    def _end(self, how: str, response: Any) -> None:
        draft, status = self._draft, response.get("status") or how
        if usage := response.get("usage"):
            draft.report(usage.get("input_tokens") or 0, usage.get("output_tokens") or 0)
        reason = (response.get("incomplete_details") or {}).get("reason")
        if how == status == "completed":
            draft.end = pb.REPLY_END_REFUSED if self._refused else pb.REPLY_END_COMPLETE
        elif status == "incomplete":
            draft.end = _ENDS.get(reason or "", pb.REPLY_END_CUT)
        else:
            draft.end = pb.REPLY_END_CUT
            raise Broken(response.get("error") or f"it ended as {status!r}")
