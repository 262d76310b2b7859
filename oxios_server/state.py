"""Opens what the kernels of one deployment share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oxios_server.authority.keys import Keys
from oxios_server.authority.peers import Peers
from oxios_server.authority.work import Registry
from oxios_server.home import Home
from oxios_server.knowledge import Knowledge, knowledge_on_demand
from oxios_server.store import Store
from oxios_server.store.ledger import Ledger
from oxios_server.store.programs import FolderPrograms
from oxios_server.store.sqlite import SqliteStore
from oxios_server.store.sqlite_ledger import SqliteLedger

if TYPE_CHECKING:
    from oxios_server.nodes.settings import DatabaseSettings


@dataclass(frozen=True)
class State:
    store: Store
    ledger: Ledger
    registry: Registry
    peers: Peers
    knowledge: Callable[[], Knowledge]
    programs: FolderPrograms


@contextmanager
def open_state(
    home: Home,
    keys: Keys,
    *,
    sync: bool,
    database: DatabaseSettings | None = None,
    on_health: Callable[[bool], object] = lambda healthy: None,
) -> Iterator[State]:
    """`on_health` hears when the store is lost, and when it is back."""
    with ExitStack() as stack:
        with home.locked():
            store = SqliteStore(home.path / "state.db", sync=sync)
        stack.callback(store.close)
        registry = Registry(store, keys)
        peers = Peers(home, registry)
        stack.callback(peers.close)
        peers.sweep()
        knowledge = stack.enter_context(knowledge_on_demand(home))
        yield State(store, SqliteLedger(store), registry, peers, knowledge, FolderPrograms(home))
