"""A scripted reply, as each provider streams it. Each function gives its body, then its ending."""

import hashlib
import json
import os
from dataclasses import dataclass, field


@dataclass
class Says:
    """Text and arguments go out three characters at a time, and the calls' pieces interleave."""

    text: str = ""
    # Pairs of a name and its arguments.
    calls: list = field(default_factory=list)
    usage: tuple | None = (100, 10)
    # done, cut (out of tokens), filtered, refused, failed (by its reason for ending), error (by an
    # event), early (the body ends), drop (the socket closes) or hang.
    ending: str = "done"
    thought: str = ""


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def thoughts(message):
    """Claude's, as Anthropic or OpenRouter carries them: pairs of a text and a signature."""
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    return [
        (block.get("thinking", block.get("text")), block.get("signature", ""))
        for block in blocks + message.get("reasoning_details", [])
        if block["type"] in ("thinking", "reasoning.text")
    ]


def prefix(request, messages):
    """What Claude ties a thought to."""

    def bare(message):
        content = message.get("content")
        if isinstance(content, list):
            content = [block for block in content if block["type"] != "thinking"]
        return {**message, "content": content, "reasoning_details": None}

    tools = sorted(map(digest, request.get("tools", ())))
    return digest(request.get("system"), tools, list(map(bare, messages)))


def _signature(request, thought):
    earlier = [each for message in request["messages"] for each in thoughts(message)]
    parts = digest(thought), prefix(request, request["messages"]), digest(earlier[-1:])
    return ".".join(parts)


def _pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def _arguments(says):
    pieces = [_pieces(json.dumps(arguments)) for _, arguments in says.calls]
    for at in range(max(map(len, pieces), default=0)):
        yield from ((index, each[at]) for index, each in enumerate(pieces) if at < len(each))


def _chat_thought(thought, request, dialect):
    if dialect == "openrouter":
        detail = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
        for piece in _pieces(thought):
            yield {"reasoning": piece, "reasoning_details": [{**detail, "text": piece}]}
        yield {"reasoning_details": [{**detail, "signature": _signature(request, thought)}]}
    elif dialect == "mistral":
        for piece in _pieces(thought):
            yield {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]}
    elif dialect not in ("openai", "gemini"):
        name = "reasoning" if dialect in ("groq", "ollama") else "reasoning_content"
        yield from ({name: piece} for piece in _pieces(thought))


def chat(says, request, dialect):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": request["model"]}

    def chunk(reason=None, **delta):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    body = [chunk(role="assistant")]
    if says.thought:
        body += [chunk(**delta) for delta in _chat_thought(says.thought, request, dialect)]
    said = "refusal" if says.ending == "refused" else "content"
    body += [chunk(**{said: piece}) for piece in _pieces(says.text)]
    whole = dialect in ("mistral", "gemini")
    for index, (name, arguments) in enumerate(says.calls):
        id = os.urandom(5).hex()[:9] if dialect == "mistral" else f"call.{os.urandom(6).hex()}"
        function = {"name": name, "arguments": json.dumps(arguments) if whole else ""}
        call = {"index": index, "id": id, "type": "function", "function": function}
        if dialect == "gemini" and not index:
            call["extra_content"] = {"google": {"thought_signature": digest(name)}}
        body.append(chunk(tool_calls=[call]))
    for index, piece in () if whole else _arguments(says):
        body.append(chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    reasons = {"cut": "length", "filtered": "content_filter", "failed": "error"}
    end = [chunk(reasons.get(says.ending, "tool_calls" if says.calls else "stop"))]
    if says.usage:
        usage = dict(zip(("prompt_tokens", "completion_tokens"), says.usage, strict=True))
        usage["total_tokens"] = sum(says.usage)
        if dialect in ("groq", "mistral"):
            end[0] |= {"x_groq": {"usage": usage}} if dialect == "groq" else {"usage": usage}
        elif request.get("stream_options") or dialect == "openrouter":
            end.append({**head, "choices": [], "usage": usage})
    if says.ending == "error":
        return body, [{"error": {"type": "server_error", "message": "overloaded"}}]
    return body, [*end, "[DONE]"]


def responses(says, request, dialect):
    """The ids of one reply's items end alike, which is how the rules know them for its own."""
    turn, body, items = os.urandom(6).hex() + ("r" if says.thought else ""), [], []

    def add(item, *deltas):
        at = {"output_index": len(items)}
        begun = {**item, "encrypted_content": "part"} if item["type"] == "reasoning" else item
        body.append({"type": "response.output_item.added", "item": begun, **at})
        body.extend({**delta, "item_id": item["id"], **at} for delta in deltas)
        body.append({"type": "response.output_item.done", "item": item, **at})
        items.append(item)

    if says.thought:
        secret = f"{says.thought}.{digest(says.thought)}"
        add({"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": secret})
    if says.text:
        part = {"type": "output_text", "text": says.text, "annotations": []}
        if says.ending == "refused":
            part = {"type": "refusal", "refusal": says.text}
        delta = {"type": f"response.{part['type']}.delta", "content_index": 0, "logprobs": []}
        item = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": "completed"}
        item |= {"content": [part], "phase": "commentary" if says.calls else "final_answer"}
        add(item, *({**delta, "delta": piece} for piece in _pieces(says.text)))
    for at, (name, arguments) in enumerate(says.calls):
        item = {"type": "function_call", "id": f"fc_{at}_{turn}", "call_id": f"call_{at}_{turn}"}
        delta, text = {"type": "response.function_call_arguments.delta"}, json.dumps(arguments)
        add(
            item | {"name": name, "arguments": text}, *(delta | {"delta": p} for p in _pieces(text))
        )
    response = {"id": "resp", "object": "response", "created_at": 1, "model": request["model"]}
    response |= {"output": items, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if says.usage:
        response["usage"] = {
            "input_tokens": says.usage[0],
            "output_tokens": says.usage[1],
            "total_tokens": sum(says.usage),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    error = {"code": "server_error", "message": "overloaded"}
    response |= {
        "cut": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
        "filtered": {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
        "failed": {"status": "failed", "error": error},
    }.get(says.ending, {"status": "completed"})
    end = {"type": f"response.{response['status']}", "response": response}
    events = [*body, {"type": "error", **error} if says.ending == "error" else end]
    *body, end = ({**event, "sequence_number": at} for at, event in enumerate(events))
    return body, [end]


def anthropic(says, request, dialect):
    blocks, body = [], []

    def add(block, *deltas):
        at = {"index": len(blocks)}
        body.append({"type": "content_block_start", "content_block": block, **at})
        body.extend({"type": "content_block_delta", "delta": delta, **at} for delta in deltas)
        body.append({"type": "content_block_stop", **at})
        blocks.append(block)

    if says.thought:
        deltas = [{"type": "thinking_delta", "thinking": p} for p in _pieces(says.thought)]
        deltas.append({"type": "signature_delta", "signature": _signature(request, says.thought)})
        add({"type": "thinking", "thinking": "", "signature": ""}, *deltas)
    deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(says.text)]
    add({"type": "text", "text": ""}, *deltas)
    for name, arguments in says.calls:
        pieces = _pieces(json.dumps(arguments))
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        id = f"toolu_{os.urandom(6).hex()}"
        add({"type": "tool_use", "id": id, "name": name, "input": {}}, *deltas)
    read, written = says.usage or (0, 0)
    usage = {"input_tokens": read // 2, "cache_read_input_tokens": read - read // 2}
    message = {"id": "m", "type": "message", "role": "assistant", "model": request["model"]}
    message |= {"content": [], "usage": {**usage, "output_tokens": 1}}
    body[:0] = [{"type": "message_start", "message": message}, {"type": "ping"}]
    if says.ending == "error":
        error = {"type": "overloaded_error", "message": "overloaded"}
        return body, [{"type": "error", "error": error}]
    reasons = {"cut": "max_tokens", "failed": "schema_enforcement_failed"}
    reasons |= {"filtered": "refusal", "refused": "refusal"}
    reason = reasons.get(says.ending, "tool_use" if says.calls else "end_turn")
    last = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": written}}
    return body, [{"type": "message_delta", **last}, {"type": "message_stop"}]
