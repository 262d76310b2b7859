"""The client's half of a command's stream."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator

from oxios.v1.exec_pb2 import StreamRequest


class Requests:
    """What gRPC's thread sends. Adding to it never waits."""

    def __init__(self, first: StreamRequest) -> None:
        self._posted: queue.SimpleQueue[StreamRequest | threading.Event | None]
        self._posted = queue.SimpleQueue()
        self._asked = 0
        self.post(first)

    def post(self, request: StreamRequest | None) -> None:
        """None ends the stream."""
        self._posted.put(request)

    def ask(self, request: StreamRequest) -> int:
        """For a request that JobState.answered counts. Returns its place in that count."""
        self.post(request)
        self._asked += 1
        return self._asked

    def flush(self, seconds: float) -> None:
        """Waits until all that was posted has been sent."""
        self._posted.put(sent := threading.Event())
        sent.wait(seconds)

    def __iter__(self) -> Iterator[StreamRequest]:
        while (item := self._posted.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
            else:
                yield item
