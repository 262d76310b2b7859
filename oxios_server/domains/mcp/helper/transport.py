"""What the client needs of the way to its server."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

# Ends the connection, with a clause that follows the server's name, such as "does not speak MCP".
Fail = Callable[[str], None]


class Transport(Protocol):
    def streams(self) -> AbstractAsyncContextManager[Any]:
        """The SDK's transport."""

    def expect(self) -> None:
        """A request is about to go out, so the server may say more."""

    def scrub(self, data: bytes) -> bytes:
        """Takes out the credentials that the server was sent."""
