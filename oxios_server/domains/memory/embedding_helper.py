"""What runs in the embedder's helpers, and never in the kernel. embedding.py is the other end."""

from __future__ import annotations

import threading

from oxios.agent.retrieval import minilm
from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.wire import Message

# Or each of the first calls would load a copy.
_loading = threading.Lock()


def download(request: Message, caller: Caller) -> None:
    minilm.download()


def embed(request: Message, caller: Caller) -> None:
    """Sends each vector as it is made, and so ends soon after its call is stopped."""
    with _loading:
        model = minilm.load(request["folder"])
    for text in request["texts"]:
        caller.send({"vector": [*map(float, model.embed([text])[0])]})


def reads(request: Message, caller: Caller) -> bool:
    with _loading:
        model = minilm.load(request["folder"])
    return model.reads(request["text"])
