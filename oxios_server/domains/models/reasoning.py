"""A driver's reasoning, as it travels in a message's `driver_state`.

Claude signs each thought together with all that came before it: the system prompt, the tools, the
messages and the earlier thoughts. It refuses a request in which any of that has changed. So a reply
records a digest of its request, and its thoughts go back only while that digest still holds. A
client can then compact, change its tools or edit its history with no knowledge of this.

The state is a JSON object. One with no "version" is of version 0, and has no digest.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

from oxios.v1 import model_pb2 as pb
from oxios_server.domains.models.history import json_object

_VERSION = 1


def state_of(message: pb.ChatMessage) -> dict[str, Any]:
    state = json_object(message.driver_state) or {}
    return state if state.get("version", 0) in (0, _VERSION) else {}


def _digests(request: pb.GenerateRequest) -> Iterator[str]:
    """Of what precedes each message, then of the whole. Each may be changed until the next."""
    tools = sorted(request.tools, key=lambda tool: tool.name)
    fixed = pb.GenerateRequest(system=request.system, tools=tools)
    digest = hashlib.sha256(fixed.SerializeToString(deterministic=True))
    yield digest.hexdigest()[:24]
    for message in request.messages:
        digest.update(hashlib.sha256(message.SerializeToString(deterministic=True)).digest())
        yield digest.hexdigest()[:24]


def stamp(request: pb.GenerateRequest) -> dict[str, Any]:
    """What to add to the state of the reply to this request."""
    *_, whole = _digests(request)
    return {"version": _VERSION, "after": whole}


def drop_stale(request: pb.GenerateRequest, *, bound: bool) -> None:
    """`bound` says whether the driver ties its reasoning to what came before."""
    states = [state_of(message) for message in request.messages]
    # The provider has already refused all that is older than this.
    restart = max((at for at, state in enumerate(states) if state.get("restart")), default=0)
    for at, (state, before) in enumerate(zip(states, _digests(request), strict=False)):
        if at < restart or (bound and state.get("after") != before):
            request.messages[at].driver_state = ""


def in_order(message: pb.ChatMessage) -> list[tuple[dict[str, Any], str | pb.ChatToolCall | None]]:
    """An assistant's thoughts, texts and calls, as its driver wrote them.

    Each is what the state notes about it, then the text or the call, or None for a thought. The
    caller could have put anything in a note. A message that was edited has no thoughts.
    """
    notes = state_of(message).get("parts")
    text, calls = message.text, list(message.tool_calls)
    parts: list[tuple[dict[str, Any], str | pb.ChatToolCall | None]] = []
    for note in notes if isinstance(notes, list) else ():
        if not isinstance(note, dict):
            break
        if note.get("type") == "text":
            if not (isinstance(size := note.get("size"), int) and 0 <= size <= len(text)):
                break
            parts.append((note, text[:size]))
            text = text[size:]
        elif note.get("type") == "call":
            if not calls:
                break
            parts.append((note, calls.pop(0)))
        else:
            parts.append((note, None))
    else:
        if not (text or calls):
            return parts
    return [({}, message.text), *(({}, call) for call in message.tool_calls)]
