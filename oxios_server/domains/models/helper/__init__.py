"""What runs in a provider's helper, and never in the kernel. remote.py is the other end."""

from __future__ import annotations

import base64
import importlib

from oxios.errors import OxiosError
from oxios.v1 import model_pb2 as pb
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message
from oxios_server.domains import http
from oxios_server.domains.models.helper.service import Service
from oxios_server.domains.models.presets import Endpoint
from oxios_server.domains.models.provider import Draft, Overrun


def generate(asked: Message, caller: Caller) -> str:
    """Sends the text as it comes, and returns the rest of the reply."""
    service = Service(asked["name"], Endpoint(**asked["endpoint"]), asked["key"])
    request = pb.GenerateRequest.FromString(asked["request"])
    draft = Draft(request.max_output_tokens, lambda text: caller.send({"text": text}))
    # Each SDK takes a second or more to load.
    protocol = importlib.import_module(f"{__name__}.{service.endpoint.protocol}")
    try:
        http.run(protocol.generate(service, request, draft), caller)
    except Overrun:
        draft.cut()
    except OxiosError:
        if not draft.billable:
            caller.send({"free": True})
        raise
    reply = draft.reply("")
    reply.message.text = ""
    return base64.b64encode(reply.SerializeToString()).decode()
