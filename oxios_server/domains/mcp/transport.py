"""What a connection needs of the way to its server."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from oxios.v1.exec_pb2 import Denial

# Ends the connection, with a clause that follows the server's name, such as "exited with code 1".
Fail = Callable[[str], None]


class Transport(Protocol):
    def streams(self) -> AbstractAsyncContextManager[Any]:
        """The SDK's transport."""

    def expect(self) -> None:
        """A request is about to go out, so the server may say more."""

    def denials(self) -> list[Denial]:
        """What the kernel has refused the server so far."""

    def scrub(self, data: bytes) -> bytes:
        """Takes out the credentials that the server was sent."""

    def close(self, *, gently: bool) -> None:
        """Returns once the server is gone."""
