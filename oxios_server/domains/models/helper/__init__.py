"""What runs in a provider's helper, and never in the kernel. remote.py is the other end."""

from __future__ import annotations

import base64
import importlib
import re
from dataclasses import replace

from oxios.errors import ContextFull, NotFound, OxiosError, QuotaExhausted
from oxios.v1 import model_pb2 as pb
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains import http
from oxios_server.domains.models import reasoning
from oxios_server.domains.models.helper.service import Service
from oxios_server.domains.models.presets import Endpoint
from oxios_server.domains.models.provider import Draft, Overrun

# How providers refuse reasoning that another account made, or that has expired.
_UNREADABLE = re.compile(
    r"invalid `?(signature|data)`? in `?(redacted_)?thinking|encrypted.content"
    r"|corrupted thought signature|thought signature is not valid",
    re.IGNORECASE,
)
_NO_RESPONSES = re.compile(r"answered (405|501)|not supported with the Responses API")
# Gateways refuse a path that they lack in many ways, and a key may be for chat completions alone.
_PERHAPS_NO_RESPONSES = re.compile(
    r"answered (40[013]|415|422|500: .*(not (implement|support)|unsupported))", re.IGNORECASE
)
_ONLY_RESPONSES = re.compile(
    r"v1/responses|use the Responses API|not accessible via the /chat/completions", re.IGNORECASE
)
_MAX_LEARNED = 256
# For an endpoint and a model, the endpoint that its server turned out to be.
_learned: dict[tuple[Endpoint, str], Endpoint] = {}


def generate(asked: Message, caller: Caller) -> str:
    """Sends the text as it comes, and returns the rest of the reply."""
    endpoint = Endpoint(**{**asked["endpoint"], "efforts": tuple(asked["endpoint"]["efforts"])})
    service = Service(asked["name"], endpoint, asked["key"], asked["effort"], asked["tool_choice"])
    request = pb.GenerateRequest.FromString(asked["request"])
    draft = Draft(request.max_output_tokens, lambda text: caller.send({"text": text}))
    try:
        http.run(_negotiate(service, request, draft), caller)
    except Overrun:
        draft.cut()
    except OxiosError:
        if not draft.billable:
            caller.send({"free": True})
        elif draft.end and draft.usage:
            caller.send({"usage": [draft.usage.input_tokens, draft.usage.output_tokens]})
        raise
    if draft.state:
        draft.state |= reasoning.stamp(request)
    reply = draft.reply("")
    reply.message.text = ""
    return base64.b64encode(reply.SerializeToString()).decode()


async def _negotiate(service: Service, request: pb.GenerateRequest, draft: Draft) -> None:
    """Asks again, in another form, only after a refusal that cost nothing."""
    key = (service.endpoint, request.model)
    tried = [_learned.get(key, service.endpoint)]
    refusals: dict[Endpoint, OxiosError] = {}
    while True:
        # Each SDK takes a second or more to load.
        protocol = importlib.import_module(f"{__name__}.{tried[-1].protocol}")
        try:
            await protocol.generate(replace(service, endpoint=tried[-1]), request, draft)
            break
        except OxiosError as error:
            if draft.billable:
                raise
            refusals[tried[-1]] = error
            stateful = [message for message in request.messages if message.driver_state]
            if stateful and _UNREADABLE.search(error.message):
                for message in stateful:
                    message.driver_state = ""
                draft.state["restart"] = True
            elif (other := _other_form(tried[-1], error, key in _learned)) not in tried:
                tried.append(other)
            else:
                raise refusals[other] from None
    if key in _learned or len(_learned) < _MAX_LEARNED:
        _learned[key] = tried[-1]


def _other_form(endpoint: Endpoint, error: OxiosError, proven: bool) -> Endpoint:
    """`proven` says that the server has answered for this model before."""
    chat, said = endpoint.protocol == "openai", error.message
    if chat and "'max_completion_tokens' instead" in said:
        return replace(endpoint, limit_field="max_completion_tokens")
    if endpoint.fixed_protocol:
        return endpoint
    if chat and _ONLY_RESPONSES.search(said):
        return replace(endpoint, protocol="responses")
    absent = isinstance(error, NotFound) or _NO_RESPONSES.search(said)
    if not (absent or proven or isinstance(error, ContextFull | QuotaExhausted)):
        absent = _PERHAPS_NO_RESPONSES.search(said)
    if endpoint.protocol == "responses" and absent:
        return replace(endpoint, protocol="openai")
    return endpoint
