"""What one cell has produced, within its limits. All of it is a guest's word."""

from __future__ import annotations

import codecs
import re
import threading
from collections.abc import Callable

from google.protobuf.message import DecodeError

from oxios.v1 import code_pb2 as pb
from oxios_sandbox.process import STDERR, STDOUT
from oxios_server.domains.code import frames
from oxios_server.runtime.run import TAIL_BYTES

MAX_DISPLAYS, MAX_DISPLAY_BYTES, MAX_FORMS = 256, 16 << 20, 32
MAX_VALUE_BYTES, MAX_ERROR_BYTES = 1 << 20, 256 << 10
# A byte that is not UTF-8 becomes three, and both streams must fit in a message with the displays.
MAX_OUTPUT_BYTES = 6 << 20
_NAMES = {STDOUT: "stdout", STDERR: "stderr"}
_MIME = re.compile(r"[\w.+-]{1,64}/[\w.+-]{1,128}", re.ASCII)
_BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,64}[A-Za-z]")
# Each costs the kernel more than its bytes, while a slow client leaves it waiting.
_MAX_PIECES = 50_000
Emit = Callable[[pb.StreamCodeResponse], None]


class Malformed(Exception):
    """The interpreter sent what it never would by itself."""


class _Stream:
    def __init__(self, cap: int) -> None:
        self.cap, self.total, self.tail = cap, 0, b""
        self.kept = bytearray()
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        self.kept += data[: max(0, self.cap - self.total)]
        self.total += len(data)
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]

    def take(self, *, last: bool = False) -> str:
        text = self.decoder.decode(self.kept, last and self.total <= self.cap)
        self.kept.clear()
        return text


class Cell:
    """With `emit`, output and displays go there as they come, and are left out of the result."""

    def __init__(self, cap: int, emit: Emit | None = None, until: bytes = frames.DONE) -> None:
        self.result = pb.RunCodeResponse()
        # Set when both streams have said that it is over, or the interpreter has ended.
        self.over = threading.Event()
        self.waiting_for = {STDOUT, STDERR}
        self._emit, self._until = emit, until
        self._streams = {stream: _Stream(cap) for stream in _NAMES}
        self._pieces = self._displays = self._display_bytes = self._left_out = 0

    def add(self, stream: int, kind: bytes, data: bytes) -> None:
        """Raises Malformed."""
        if stream not in self.waiting_for:
            return
        try:
            if kind == frames.OUTPUT:
                self._streams[stream].add(data)
                if self._emit and self._pieces < _MAX_PIECES:
                    self._send(stream)
            elif kind == frames.TOO_LARGE:
                self._left_out += 1
            elif kind == frames.DISPLAY:
                self._display(data)
            elif kind == self._until:
                self._end(stream, data)
            else:
                raise Malformed
        except (DecodeError, UnicodeDecodeError):
            raise Malformed from None

    @property
    def last_errors(self) -> bytes:
        return self._streams[STDERR].tail

    def finish(self) -> pb.RunCodeResponse:
        for stream, name in _NAMES.items():
            kept = self._streams[stream]
            self._send(stream, last=True)
            if (lost := kept.total - kept.cap) > 0:
                cut = getattr(self.result, f"{name}_cut")
                cut.total_bytes = kept.total
                cut.tail = kept.tail[-min(lost, kept.cap) :] if kept.cap else b""
        if self._left_out:
            self.result.warnings.append(
                f"displays left out: {self._left_out}. A cell can have {MAX_DISPLAYS}, each of"
                f" {frames.MAX_MESSAGE_BYTES >> 20} MiB, and {MAX_DISPLAY_BYTES >> 20} MiB in all"
            )
        return self.result

    def _send(self, stream: int, *, last: bool = False) -> None:
        if not (text := self._streams[stream].take(last=last)):
            return
        reply = pb.StreamCodeResponse() if self._emit else self.result
        setattr(reply, _NAMES[stream], text)
        if self._emit and isinstance(reply, pb.StreamCodeResponse):
            self._pieces += 1
            self._emit(reply)

    def _display(self, data: bytes) -> None:
        if self._displays >= MAX_DISPLAYS or self._display_bytes + len(data) > MAX_DISPLAY_BYTES:
            self._left_out += 1
            return
        self._displays, self._display_bytes = self._displays + 1, self._display_bytes + len(data)
        said = pb.Display.FromString(data)
        display = pb.Display(is_value=said.is_value)
        for kind in sorted(filter(_MIME.fullmatch, said.data))[:MAX_FORMS]:
            content = said.data[kind]
            display.data[kind] = content if kind in _BINARY else _text(content).encode()
        if display.is_value:
            self.result.value = _text(display.data.get("text/plain", b""), MAX_VALUE_BYTES)
        if self._emit:
            self._emit(pb.StreamCodeResponse(display=display))
        else:
            self.result.displays.append(display)

    def _end(self, stream: int, data: bytes) -> None:
        if data:
            said, error = pb.CellError.FromString(data), self.result.error
            error.name = said.name[:256] or "Exception"
            error.message = _text(said.message.encode(), MAX_ERROR_BYTES)
            error.traceback = _COLOURS.sub("", _text(said.traceback.encode(), MAX_ERROR_BYTES))
        self.waiting_for.discard(stream)
        if not self.waiting_for:
            self.over.set()


def _text(data: bytes, limit: int | None = None) -> str:
    if limit is not None and len(data) > limit:
        return data[:limit].decode(errors="ignore") + "[...]"
    return data.decode(errors="ignore")
