"""The live connections. Each belongs to exactly one token, so none lends another its authority."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from oxios.errors import Unavailable
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core

if TYPE_CHECKING:
    from oxios_server.domains.mcp.connection import Connection

# Narrowing is free, so one minted token could otherwise start a server without end.
MAX_PER_TREE = 32


class Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By the token's link ids and the server's name, each with what it was started from.
        self._live: dict[tuple[tuple[str, ...], str], tuple[object, Connection]] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        return cls()

    @contextmanager
    def hold(
        self, caller: Caller, name: str, definition: object, connect: Callable[[], Connection]
    ) -> Iterator[Connection]:
        with self._lock:
            self._live = {key: live for key, live in self._live.items() if not live[1].ended}
            known, connection = self._live.get((caller.ids, name), (None, None))
            if connection and known != definition:
                connection.end(Unavailable(f"the MCP server {name} was configured anew"))
            if connection is None or not connection.hold():
                self._make_room(caller)
                connection = connect()
                connection.hold()
                self._live[caller.ids, name] = definition, connection
        try:
            yield connection
        finally:
            connection.release()

    def _make_room(self, caller: Caller) -> None:
        tree = [
            connection
            for (ids, _), (_, connection) in self._live.items()
            if ids[0] == caller.ids[0] and not connection.ended
        ]
        oldest_first = sorted(tree, key=lambda connection: connection.used_at)
        if len(tree) >= MAX_PER_TREE and not any(each.retire() for each in oldest_first):
            raise Unavailable(f"this token and its kin have {MAX_PER_TREE} MCP servers busy")
