"""How long a call may take, and when it may be sent again."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import grpc
from google.protobuf.message import Message

from oxios._shared import rpc_status
from oxios.v1.options_pb2 import EFFECT_READ_ONLY

# What a call gets beyond any wait that it asks for.
MARGIN_SECONDS = 300
_LONGEST_WAIT = 3600
_PAUSES = (0.1, 0.2, 0.4, 0.8)
# These take as long as a log, a tree, a build or a download is large, or they wait for a guest.
_UNBOUNDED = (
    "/oxios.v1.AuditService/",
    "/oxios.v1.ComponentsService/",
    "/oxios.v1.FilesService/Find",
    "/oxios.v1.FilesService/Grep",
    "/oxios.v1.McpService/ListMcpTools",
    "/oxios.v1.MemoryService/SearchMemories",
    "/oxios.v1.MemoryService/WriteMemory",
    "/oxios.v1.ProcessesService/WriteProcess",
    "/oxios.v1.ProgramAdminService/",
    "/oxios.v1.SecurityService/CountAudit",
    "/oxios.v1.SecurityService/QueryAudit",
    "/oxios.v1.SecurityService/VerifyAuditChain",
    "/oxios.v1.SpaceService/MergeSpaces",
    "/oxios.v1.StagesService/",
)


def default_deadline(path: str, request: Any) -> float | None:
    """For a call with one reply. None where the client cannot know how long is too long."""
    kind: type = type(request)
    return _rule(path, kind)(request)


@cache
def _rule(path: str, kind: type) -> Callable[[Any], float | None]:
    if not issubclass(kind, Message) or path.startswith(_UNBOUNDED):
        return lambda request: None
    if "timeout_seconds" in kind.DESCRIPTOR.fields_by_name:
        # Without one, the token's limit applies, or none.
        return lambda request: _beyond(request.timeout_seconds)
    if "wait_seconds" in kind.DESCRIPTOR.fields_by_name:
        return lambda request: _beyond(request.wait_seconds or _LONGEST_WAIT)
    return lambda request: MARGIN_SECONDS


def _beyond(seconds: float) -> float | None:
    return seconds + MARGIN_SECONDS if 0 < seconds < 1e7 else None


class Retries:
    """Made at a call's first failure. `end` is its deadline on the monotonic clock."""

    def __init__(self, path: str, request: Any, address: str, end: float | None) -> None:
        self._path, self._address, self._end = path, address, end
        # A stream of requests cannot be read again.
        self._pauses = iter(_PAUSES if isinstance(request, Message) else ())

    def pause_after(self, failure: grpc.RpcError) -> float:
        """How long to wait before the next try. Raises the call's error if there is to be none."""
        pause, left = next(self._pauses, None), self.left()
        in_time = pause is not None and (left is None or pause < left)
        safe = rpc_status.never_sent(failure) or _only_reads(self._path)
        if pause and in_time and safe and rpc_status.may_pass(failure, self._address):
            return pause
        raise rpc_status.unpack(failure, self._address) from None

    def left(self) -> float | None:
        return None if self._end is None else self._end - time.monotonic()


def _only_reads(path: str) -> bool:
    from oxios._shared.catalog import catalog

    return any(rpc.path == path and rpc.effect == EFFECT_READ_ONLY for rpc in catalog().values())
