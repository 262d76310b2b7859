"""A command's input as chunks, and its output as text."""

from __future__ import annotations

import codecs
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import IO, Any, TypedDict

from oxios._sandbox.modes import Blocking, each, settled
from oxios._sandbox.results import Output, Result
from oxios.v1.exec_pb2 import RunResponse

CHUNK = 1 << 20
MAX_OUTPUT = 16 << 20
Data = str | bytes | IO[Any] | Iterable[str | bytes] | AsyncIterable[str | bytes]


class Callbacks(TypedDict, total=False):
    """With asyncio, each may be a coroutine function."""

    on_stdout: Callable[[str], object] | None
    on_stderr: Callable[[str], object] | None
    # For both streams, with the exact bytes.
    on_output: Callable[[Output], object] | None


async def chunks(data: Data, mode: Blocking) -> AsyncIterator[bytes]:
    pieces: Any = data
    if isinstance(data, (str, bytes, bytearray, memoryview)):
        pieces = [data]
    elif read := getattr(data, "read1", None) or getattr(data, "read", None):
        pieces = _reading(read, mode)
    async for piece in each(pieces):
        if not isinstance(piece, (str, bytes, bytearray, memoryview)):
            raise TypeError(f"data must be text or bytes, not {type(piece).__name__}")
        whole = piece.encode() if isinstance(piece, str) else bytes(piece)
        for at in range(0, len(whole), CHUNK):
            yield whole[at : at + CHUNK]


async def _reading(read: Callable[[int], Any], mode: Blocking) -> AsyncIterator[Any]:
    while piece := await settled(await mode.call(read, CHUNK)):
        yield piece


class Decoder:
    def __init__(self) -> None:
        make = codecs.getincrementaldecoder("utf-8")
        self._streams = {"stdout": make("replace"), "stderr": make("replace")}

    def pieces(self, reply: Any) -> Iterator[Output]:
        """`reply` has stdout, stderr and, at the end, a result."""
        for stream, decoder in self._streams.items():
            data = getattr(reply, stream)
            if (text := decoder.decode(data, reply.HasField("result"))) or data:
                yield Output(stream, text, data)


async def tell(callbacks: Callbacks, piece: Output) -> None:
    if on_output := callbacks.get("on_output"):
        await settled(on_output(piece))
    on_text = callbacks.get("on_stdout") if piece.stream == "stdout" else callbacks.get("on_stderr")
    if on_text and piece.text:
        await settled(on_text(piece.text))


class Tail:
    """The last `limit` bytes of each stream."""

    def __init__(self, limit: int) -> None:
        if limit < 0:
            raise ValueError("max_output cannot be negative")
        self._limit, self._lost = limit, 0
        self._stdout, self._stderr = bytearray(), bytearray()

    def add(self, reply: Any) -> None:
        self._lost += getattr(reply, "lost_bytes", 0)
        for kept, data in ((self._stdout, reply.stdout), (self._stderr, reply.stderr)):
            kept += data
            self._lost += (over := max(0, len(kept) - self._limit))
            del kept[:over]

    def result(self, details: RunResponse) -> Result:
        return Result(details, bytes(self._stdout), bytes(self._stderr), self._lost)
