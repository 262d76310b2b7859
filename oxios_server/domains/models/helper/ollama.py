"""Ollama cuts a prompt to fit its context and answers as if it had not. Its counts give it away."""

from __future__ import annotations

import re

import httpx2

from oxios.errors import ContextFull
from oxios.v1 import model_pb2 as pb
from oxios_server.domains.models.helper.service import Service, look_up
from oxios_server.domains.models.provider import Draft

# No tokenizer joins two words, so a text has at least as many tokens as this finds.
_WORD = re.compile(r"[^\W_]+")


async def check(
    service: Service, http: httpx2.AsyncClient, request: pb.GenerateRequest, draft: Draft
) -> None:
    """After a reply. Notes the context's size, which lets an agent summarize in time."""
    root = service.endpoint.base_url.rstrip("/").removesuffix("/v1")
    loaded = (await look_up(http, f"{root}/api/ps")).get("models")
    names = (request.model.lower(), f"{request.model.lower()}:latest")
    for model in loaded if isinstance(loaded, list) else ():
        if isinstance(model, dict) and str(model.get("name")).lower() in names:
            draft.set_context(model.get("context_length"))
    window, read = draft.context_tokens, draft.usage.input_tokens if draft.usage else 0
    least = _least_tokens(request)
    if window and read and (read >= window or least > window or _dropped(request, read, window)):
        raise ContextFull(
            f"{service.name} cut the conversation to fit a context of {window} tokens",
            remedy="start it with a larger one, such as: OLLAMA_CONTEXT_LENGTH=32768 ollama serve",
        )


def _dropped(request: pb.GenerateRequest, read: int, window: int) -> bool:
    """Whether it left out whole messages, which it does first, and from the oldest."""
    return request.ByteSize() > 2 * window and read < _least_tokens(request)


def _least_tokens(request: pb.GenerateRequest) -> int:
    """Without the schemas and the reasoning, which a model's template may leave out."""
    texts = [request.system, *(tool.description for tool in request.tools)]
    for message in request.messages:
        texts += [message.text, *(call.arguments for call in message.tool_calls)]
    return sum(len(_WORD.findall(text)) for text in texts)
