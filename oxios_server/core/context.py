"""What a kernel has one of. Only a handle's `of` is given it, to take what one caller may use."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Protocol, Self, TypeVar

from oxios_server.core.account import Account
from oxios_server.core.caller import Authenticator, Caller
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys
from oxios_server.core.link_states import LinkStates
from oxios_server.core.peers import Peers
from oxios_server.core.reserved import Reserved
from oxios_server.core.secrets import Secrets
from oxios_server.core.store import Store
from oxios_server.core.store.ledger import Ledger
from oxios_server.core.stored_tokens import StoredTokens
from oxios_server.core.work import Registry


class Part(Protocol):
    """Something that a domain keeps between calls, such as a pool or a database."""

    @classmethod
    def open(cls, core: Core) -> Self: ...


P = TypeVar("P", bound=Part)


class Core:
    """`serving` is false for an embedded kernel, which may be gone in a moment."""

    def __init__(
        self,
        home: Home,
        keys: Keys,
        store: Store,
        ledger: Ledger,
        registry: Registry,
        peers: Peers,
        reserved: Reserved,
        *,
        serving: bool,
    ) -> None:
        self.home = home
        self.keys = keys
        self.store = store
        self.ledger = ledger
        self.registry = registry
        self.peers = peers
        self.reserved = reserved
        self.serving = serving
        self.secrets = Secrets(home)
        self.authenticator = Authenticator(keys)
        self.stored_tokens = StoredTokens(keys, self.authenticator)
        # Set once the kernel takes no new calls.
        self.draining = threading.Event()
        # What parts want done once it listens, as it starts to drain, and after its last call.
        self.on_ready: list[Callable[[], object]] = []
        self.on_drain, self.on_close = ExitStack(), ExitStack()
        # `Files.need_room`, for the call that comes first. The volumes domain sets it.
        self.need_room: Callable[..., None] = lambda *_, **__: None
        self._lock = threading.RLock()
        self._parts: dict[type, Any] = {}
        self._provided: dict[type, Callable[[], Any]] = {}

    def part(self, kind: type[P]) -> P:
        """This kernel's one of a kind. It is opened at its first use."""
        if kind not in self._parts:
            with self._lock:
                if kind not in self._parts:
                    make = self._provided.get(kind)
                    self._parts[kind] = make() if make else kind.open(self)
        part: P = self._parts[kind]
        return part

    def provide(self, kind: type[P], make: Callable[[], P]) -> None:
        """For the wiring: has `make` stand in for the part's own `open`."""
        self._provided[kind] = make

    def account(self, caller: Caller, id: str) -> Account:
        """For the records of something that is no call."""
        return Account(self.store, self.peers, caller, id)

    def link_states(self) -> LinkStates:
        return LinkStates(self.store, self.keys, self.peers)

    def drain(self) -> None:
        self.draining.set()
        self.peers.changes.notify()
        self.on_drain.close()
