"""A Python function as a model. Its calls pass the gate and are charged like any other's."""

from __future__ import annotations

import json
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from oxios._client import Kernel
from oxios.errors import OxiosError
from oxios.v1 import model_pb2 as pb

Part = str | pb.ChatToolCall | pb.ModelUsage
Answer = Part | Iterable[Part] | pb.ModelReply
Model = Callable[[pb.GenerateRequest], Answer]


def tool_call(name: str, /, **arguments: Any) -> pb.ChatToolCall:
    return pb.ChatToolCall(name=name, arguments=json.dumps(arguments))


def scripted(*answers: Answer) -> Model:
    """A model that gives these answers in turn, and fails if it is asked for more."""
    left = iter(answers)

    def model(request: pb.GenerateRequest) -> Answer:
        for answer in left:
            return answer
        raise IndexError(f"the script has only {len(answers)} answers")

    return model


@contextmanager
def inline_model(kernel: Kernel, name: str, model: Model) -> Iterator[str]:
    """Serves `model` as `name`, which is inline/NAME, to this token and those derived from it.

    What the function raises fails that call, and is raised again when the block ends.
    """
    outbox: queue.SimpleQueue[pb.ServeModelRequest | None] = queue.SimpleQueue()
    raised: list[BaseException] = []

    def answer(asked: pb.ServeModelResponse) -> None:
        try:
            outbox.put(pb.ServeModelRequest(id=asked.id, reply=_reply(model(asked.request))))
        except BaseException as error:
            raised.append(error)
            outbox.put(pb.ServeModelRequest(id=asked.id, error=ascii(error)))

    def listen(requests: Iterable[pb.ServeModelResponse]) -> None:
        with suppress(OxiosError):
            for asked in requests:
                threading.Thread(target=answer, args=[asked], daemon=True).start()

    outbox.put(pb.ServeModelRequest(model=name))
    with kernel.model.serve(iter(outbox.get, None)) as requests:
        listener = threading.Thread(target=listen, args=[requests], daemon=True)
        try:
            next(requests)
            listener.start()
            yield name
        finally:
            outbox.put(None)
            # Once the kernel has ended the stream, the name is no longer served.
            if listener.is_alive():
                listener.join(5)
            if raised:
                raise raised[0]


def _reply(answer: Answer) -> pb.ModelReply:
    if isinstance(answer, pb.ModelReply):
        return answer
    reply = pb.ModelReply()
    for part in [answer] if isinstance(answer, Part) else answer:
        if isinstance(part, str):
            reply.message.text += part
        elif isinstance(part, pb.ModelUsage):
            reply.usage.CopyFrom(part)
        else:
            reply.message.tool_calls.append(part)
    return reply
