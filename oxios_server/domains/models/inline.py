"""Models that a client answers for itself.

One is found only by the token that serves it and those derived from it, so no holder can put words
in the mouth of a model that its parent or its neighbour uses.
"""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from oxios.errors import InvalidRequest, NotFound, OxiosError, Unavailable
from oxios.v1 import model_pb2 as pb
from oxios_server.core.caller import Caller
from oxios_server.core.work import Work
from oxios_server.domains.models.provider import Draft, Provider
from oxios_server.runtime.helpers import Helpers


class Served:
    def __init__(self, name: str, link: str) -> None:
        self.name, self.link = name, link
        # None ends the stream.
        self.outbox: queue.SimpleQueue[pb.ServeModelResponse | None] = queue.SimpleQueue()
        self._waiting: dict[str, Future[pb.ServeModelRequest | None]] = {}
        self._closed = False

    def generate(
        self, request: pb.GenerateRequest, draft: Draft, helpers: Helpers
    ) -> Generator[str, None, None]:
        id = os.urandom(8).hex()
        future = self._waiting[id] = Future()
        try:
            self.outbox.put(pb.ServeModelResponse(id=id, request=request))
            draft.billable = True
            helpers.work.on_stop(lambda why: self._deliver(id, None))
            answer = None if self._closed else future.result()
        finally:
            del self._waiting[id]
        helpers.work.check()
        if answer is None:
            raise Unavailable(f"{self.name} is no longer served")
        if not answer.HasField("reply"):
            raise OxiosError(f"{self.name} failed: {answer.error}")
        if text := draft.say(answer.reply.message.text):
            yield text
        draft.finish(answer.reply)
        draft.end = draft.end or pb.REPLY_END_COMPLETE

    def listen(self, answers: Iterator[pb.ServeModelRequest]) -> None:
        with suppress(OxiosError):
            for answer in answers:
                self._deliver(answer.id, answer)
        self.outbox.put(None)

    def close(self) -> None:
        self._closed = True
        for id in list(self._waiting):
            self._deliver(id, None)

    def _deliver(self, id: str, answer: pb.ServeModelRequest | None) -> None:
        # Its caller may have gone.
        with suppress(KeyError, InvalidStateError):
            self._waiting[id].set_result(answer)


def serve(
    served: list[Served], work: Work, requests: Iterator[pb.ServeModelRequest]
) -> Iterator[pb.ServeModelResponse]:
    model = Served(next(requests).model, work.caller.id)
    if not model.name.startswith("inline/"):
        raise InvalidRequest(f"a served model is named inline/NAME, not {model.name}")
    work.on_stop(lambda why: model.outbox.put(None))
    threading.Thread(target=model.listen, args=[requests], name="oxios-inline", daemon=True).start()
    served.append(model)
    try:
        yield pb.ServeModelResponse()
        yield from iter(model.outbox.get, None)
        work.check()
    finally:
        served.remove(model)
        model.close()


def find(served: list[Served], caller: Caller, name: str) -> Provider:
    """The nearest link's, and of those the newest."""
    newest_first = served[::-1]
    for link in reversed(caller.ids):
        for model in newest_first:
            if (model.name, model.link) == (name, link):
                return model.generate
    raise NotFound(f"nothing serves {name} to this token", remedy="see oxios.agent.inline_model")
