"""Reasoning in chat completions. The protocol has no place for it, so each server made its own."""

from __future__ import annotations

from typing import Any

from oxios.v1 import model_pb2 as pb
from oxios_server.domains.models import reasoning
from oxios_server.domains.models.helper.service import Service
from oxios_server.domains.models.provider import Draft

# DeepSeek's and llama.cpp's name for it, then Groq's, Ollama's and vLLM's.
_PLAIN = ("reasoning_content", "reasoning")
# What Google says to give for a call that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# The fields of OpenRouter's details that come in pieces.
_GROWING = {"reasoning.text": "text", "reasoning.summary": "summary"}


def effort_fields(service: Service) -> dict[str, Any]:
    dialect, effort = service.endpoint.dialect, service.effort
    if not effort:
        return {}
    if dialect == "openrouter":
        return {"reasoning": {"effort": effort}}
    if dialect == "llamacpp":
        # A model's template reads one or the other.
        said = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        return {"chat_template_kwargs": said}
    if (dialect, effort) == ("deepseek", "none"):
        return {"thinking": {"type": "disabled"}}
    if (dialect, effort) == ("together", "none"):
        return {"reasoning": {"enabled": False}}
    return {"reasoning_effort": effort}


def restore(written: dict[str, Any], message: pb.ChatMessage, dialect: str) -> None:
    """Puts an assistant's reasoning back in the fields in which it came."""
    state, calls = reasoning.state_of(message), written.get("tool_calls", ())
    names = ("reasoning_details",) if "reasoning_details" in state else _PLAIN
    written |= {name: state[name] for name in (*names, "extra_content") if state.get(name)}
    for at, call in enumerate(calls):
        if extra := state.get(f"extra_content {at}"):
            call["extra_content"] = extra
    if isinstance(thought := state.get("thinking"), str):
        chunk = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
        signed = {"signature": state["signature"]} if state.get("signature") else {}
        text = [{"type": "text", "text": message.text}] if message.text else []
        written["content"] = [chunk | signed, *text]
    # These two refuse a turn that has none, even if another model wrote it.
    if dialect == "deepseek":
        written.setdefault("reasoning_content", " ")
    if dialect == "gemini" and calls:
        calls[0].setdefault("extra_content", _UNSIGNED)


def collect(delta: Any, draft: Draft) -> None:
    state = draft.state
    for name in _PLAIN:
        if isinstance(piece := delta.get(name), str) and piece:
            state[name] = state.get(name, "") + draft.counted(piece)
    if extra := delta.get("extra_content"):
        state["extra_content"] = draft.kept(extra)
    for detail in delta.get("reasoning_details") or ():
        _add_detail(state.setdefault("reasoning_details", []), draft.kept(detail))
    # Mistral's is a part of the content.
    for part in delta["content"] if isinstance(delta.get("content"), list) else ():
        if part.get("type") == "thinking":
            piece = "".join(each.get("text", "") for each in part["thinking"])
            state["thinking"] = state.get("thinking", "") + draft.counted(piece)
            if part.get("signature"):
                state["signature"] = draft.kept(part["signature"])
    if "reasoning_details" in state:
        # The same words again.
        state.pop("reasoning", None)


def _add_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """A signature covers a whole block, and comes with its last piece."""
    last, name = details[-1] if details else {}, _GROWING.get(piece.get("type", ""))
    same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if name and same and not last.get("signature"):
        whole = (last.get(name) or "") + (piece.get(name) or "")
        last |= {key: value for key, value in piece.items() if value} | {name: whole}
    else:
        details.append(dict(piece))
