"""Answers a Wasm program's calls of tools. Each goes through the gate like any other call.

The worker may be in its guest's hands, so nothing that it sends is trusted.
"""

from __future__ import annotations

import json
import socket
import threading
from contextlib import suppress
from typing import Any

from oxios._shared.catalog import Rpc
from oxios._shared.scopes import one_of
from oxios._shared.structs import from_struct
from oxios.errors import OxiosError
from oxios_sandbox import frames
from oxios_server.core import log
from oxios_server.core.call import CallTool
from oxios_server.core.work import Stop, Work
from oxios_server.domains import checks

_MAX_NAME = 100


class ToolServer:
    """Answers one guest's calls. Leaving it stops the call in progress, and waits for its end."""

    def __init__(self, call_tool: CallTool) -> None:
        self._call_tool = call_tool
        self._channel, self._theirs = socket.socketpair()
        self._closing = threading.Lock()
        self._closed = False
        self._work: Work | None = None
        self._thread: threading.Thread | None = None

    @property
    def fd(self) -> int:
        """The worker's end."""
        return self._theirs.fileno()

    def open(self) -> None:
        """For once the guest is on its way, so that it does not wait for a thread to start."""
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        self._thread = thread

    def __enter__(self) -> ToolServer:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()
        self._theirs.close()
        if self._thread is None:
            self._channel.close()
        # If no call has begun by now, none will get as far as its handler.
        elif self._work:
            self._thread.join()

    def _serve(self) -> None:
        try:
            while not self._closed:
                name, arguments = frames.receive(self._channel, frames.MAX_CALL_BYTES)
                verdict, reply = self._answer(name, arguments)
                frames.send(self._channel, verdict, json.dumps(reply).encode())
        except OSError:
            pass
        except Exception:
            log.failure("a program's call of a tool failed")
        finally:
            self._close()
            with self._closing:
                self._channel.close()

    def _close(self) -> None:
        self._closed = True
        with self._closing, suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        if work := self._work:
            work.stop(Stop.CANCELLED)

    def _bind(self, work: Work) -> None:
        # Set before the flag is read, as `_close` does the reverse: one of the two stops it.
        self._work = work
        if self._closed:
            work.stop(Stop.CANCELLED)

    def _answer(self, name: bytes, text: bytes) -> tuple[bytes, object]:
        from oxios._toolbox import arguments

        try:
            rpc = _offered(name[:_MAX_NAME].decode(errors="replace"))
            request = arguments.request(rpc, arguments.as_object(text.decode(errors="replace")))
            return b"ok", _plain(self._call_tool(rpc, request, self._bind))
        except OxiosError as error:
            return b"err", {
                "reason": error.reason,
                "message": error.message,
                "remedy": error.remedy,
            }


def _offered(name: str) -> Rpc:
    """What a model may call, and so nothing that returns a token."""
    from oxios._toolbox.tools import model_name, offered

    rpcs = offered()
    with checks.invalid():
        return (
            rpcs.get(model_name(name))
            or rpcs[model_name(one_of(name, (rpc.name for rpc in rpcs.values()), "tool"))]
        )


def _plain(message: Any) -> Any:
    """Unlike proto JSON, it keeps zeros and the fields' own names, and gives bytes as text."""
    from oxios._toolbox.fields import WELL_KNOWN, map_value

    if message.DESCRIPTOR.full_name in WELL_KNOWN:
        return from_struct(message)
    found: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if values := map_value(field):
            found[field.name] = {key: _value(values, value[key]) for key in value}
        elif field.is_repeated:
            found[field.name] = [_value(field, item) for item in value]
        elif field.has_presence and not message.HasField(field.name):
            found[field.name] = None
        else:
            found[field.name] = _value(field, value)
    return found


def _value(field: Any, value: Any) -> Any:
    if field.message_type:
        return _plain(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
