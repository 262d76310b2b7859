"""The file tools, run inside a sandbox by a fork of its init, with a command's power and no more.

It gets one request on a socket, and answers in frames: a JSON object, and then bytes if any.

    {"reply": {...}}   one reply of the tool, whose `data` is the bytes
    {"more": true}     asks for an upload's next chunk
    {"room": bytes}    asks to add that much in all, and hears why not, or nothing
    {}                 it is still working
    {"done": true}     the last, or else {"error": {...}}
"""

from __future__ import annotations

import importlib
import importlib.resources
import json
import marshal
import pkgutil
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from oxios_sandbox import frames, layout, linux
from oxios_sandbox.errors import PathRefused, SandboxError
from oxios_sandbox.files import text
from oxios_sandbox.files.guest import GuestFiles
from oxios_sandbox.files.stop import Stopped
from oxios_sandbox.files.tools import TOOLS
from oxios_sandbox.wire import Message, readable

# What the tools import at their first use.
_LATE = ("re2", "pathspec.patterns.gitignore.spec", "ahocorasick")
_MAX_REQUEST_BYTES = 128 << 20
_LOOK_SECONDS, _SIGN_SECONDS = 0.02, 0.5


def prepare() -> None:
    """In the launcher. Nothing can be imported after the fork."""
    for module in _LATE:
        importlib.import_module(module)
    text.load_codecs()
    _keep_chardet()


def _keep_chardet() -> None:
    """Has its data come from memory, still packed. Unpacked, it would add 26 MB to each fork."""
    for package in map(importlib.import_module, ("chardet.pipeline", "chardet.models")):
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(found.name)
    files = (f for f in importlib.resources.files(package).iterdir() if f.name.endswith(".bin"))
    kept = {file.name: SimpleNamespace(read_bytes=file.read_bytes().__bytes__) for file in files}
    reader = SimpleNamespace(files=lambda: SimpleNamespace(joinpath=kept.__getitem__))
    spec: Any = package.__spec__
    spec.loader = SimpleNamespace(get_resource_reader=lambda name: reader)


def work(request: Message, fds: list[int]) -> int:
    linux.as_guest = True
    linux.prctl(linux.PR_SET_NAME, layout.FILE_WORKER)
    kernel = _Kernel(socket.socket(fileno=fds[0]))
    tool, outline, fields = marshal.loads(kernel.receive()[1])
    if tool == "upload":
        fields["chunks"] = kernel.chunks()
    try:
        files = GuestFiles(kernel.ask_for_room, **outline)
        for reply in TOOLS[tool](files, stopped=kernel.is_gone, **fields):
            data = reply.pop("data", b"")
            kernel.send({"reply": reply}, data)
        kernel.send({"done": True})
    except SandboxError as error:
        kernel.send({"error": _described(error)})
    # Its end of the socket closes as it exits, which tells the kernel that it need not be killed.
    kernel.channel.detach()
    return 0


def _described(error: SandboxError) -> Message:
    facts = {"kind": type(error).__name__, "message": str(error)}
    facts |= {"remedy": error.remedy, "errno": error.errno}
    return facts | vars(error) if isinstance(error, PathRefused) else facts


class _Kernel:
    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self._looked = self._sent = time.monotonic()

    def send(self, message: Message, data: bytes = b"") -> None:
        self._sent = time.monotonic()
        # If the kernel has gone, `is_gone` says so.
        with suppress(ConnectionError):
            frames.send(self.channel, json.dumps(message).encode(), data)

    def receive(self) -> tuple[bytes, bytes]:
        try:
            return frames.receive(self.channel, _MAX_REQUEST_BYTES)
        except ConnectionError:
            raise Stopped("the call was stopped") from None

    def chunks(self) -> Iterator[bytes]:
        while True:
            self.send({"more": True})
            last, data = self.receive()
            if last:
                return
            yield data

    def ask_for_room(self, size: int) -> str:
        self.send({"room": size})
        return self.receive()[1].decode()

    def is_gone(self) -> bool:
        """The kernel sends nothing unasked, so anything to read is its end. Also signs of life."""
        if (now := time.monotonic()) < self._looked + _LOOK_SECONDS:
            return False
        self._looked = now
        if now > self._sent + _SIGN_SECONDS:
            self.send({})
        return readable(self.channel.fileno(), 0)
