"""What a handler gets: handles that reach only what its caller may, and never the kernel."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Protocol, Self, TypeVar

from google.protobuf.message import Message

from oxios._shared.catalog import Rpc
from oxios.errors import InvalidRequest
from oxios.v1.grant_pb2 import Restriction
from oxios_sandbox.paths import Files
from oxios_server.core.account import Account
from oxios_server.core.context import Core
from oxios_server.core.work import Work

# Makes one call through the gate, as a token that stays behind it. The function gets its work.
CallTool = Callable[[Rpc, Message, Callable[[Work], None]], Message]


class Handle(Protocol):
    """One caller's way to a domain. `of` takes from the kernel no more than that needs."""

    @classmethod
    def of(cls, core: Core, call: Call) -> Self: ...


H = TypeVar("H", bound=Handle)


class Call:
    def __init__(
        self, core: Core, account: Account, work: Work, for_guest: Callable[[Restriction], CallTool]
    ) -> None:
        self._core = core
        # The audit log and the budgets.
        self.account = account
        # Says when the call has been cancelled, or its token has ended.
        self.work = work
        # Lets a guest call tools, under the caller's token with one more link.
        self.for_guest = for_guest
        # What a handle wants done when the call ends.
        self.on_end = ExitStack()
        self.caller = account.caller
        self.grant = account.caller.grant
        # The sandbox that the request's paths are in, which only `Sandboxes.box` leads to.
        self.sandbox_id = ""

    def get(self, kind: type[H]) -> H:
        return kind.of(self._core, self)

    @cached_property
    def files(self) -> Files:
        """The gate checks a request's paths with this very handle."""
        if self.sandbox_id:
            raise InvalidRequest("this tool cannot act inside a sandbox")
        return Files(self._core.reserved.view(self.grant), partial(self._core.need_room, self))
