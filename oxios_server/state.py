"""Opens what the kernels of one deployment share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oxios._shared.extras import how_to_install
from oxios.errors import InvalidRequest, Unavailable
from oxios_server.cluster import marker
from oxios_server.core.context import Core
from oxios_server.core.home import Home, has_room
from oxios_server.core.keys import Keys
from oxios_server.core.peers import Peers
from oxios_server.core.store import Store
from oxios_server.core.store.ledger import Ledger
from oxios_server.core.store.local import LocalStore
from oxios_server.core.store.sql_ledger import SqlLedger
from oxios_server.core.work import Registry

if TYPE_CHECKING:
    from oxios_server.cluster.settings import DatabaseSettings


@dataclass(frozen=True)
class State:
    store: Store
    ledger: Ledger
    registry: Registry
    peers: Peers
    # Gives a kernel the parts that are kept in a database, and not in its home.
    provide: Callable[[Core], object] = lambda core: None


@contextmanager
def open_state(
    home: Home,
    keys: Keys,
    *,
    sync: bool,
    database: DatabaseSettings | None = None,
    on_health: Callable[[bool], object] = lambda healthy: None,
    recovering: bool = False,
) -> Iterator[State]:
    """`on_health` hears when the store is lost, and when it is back.

    If `recovering`, a node joins whatever has been lost, and ends every earlier token as it does.
    """
    with ExitStack() as stack:
        # At the end, it takes back what a start on a full disk was given.
        stack.callback(_fill_reserve, home)
        if has_room(home.path):
            _fill_reserve(home)
        if database is None:
            state = stack.enter_context(_in_home(home, keys, sync, on_health))
        else:
            _check_extra()
            from oxios_server.cluster.joining import joined

            store, registry, peers, provide = stack.enter_context(
                joined(home, keys, database, sync, on_health, recovering)
            )
            state = State(store, SqlLedger(store), registry, peers, provide)
        state.peers.sweep()
        yield state


@contextmanager
def _in_home(
    home: Home, keys: Keys, sync: bool, on_health: Callable[[bool], object]
) -> Iterator[State]:
    with ExitStack() as stack:
        # All under the lock, so that a kernel which joins a database sees this one or stops it.
        with home.locked():
            marker.check_absent(home)
            store = home.with_room(
                lambda: LocalStore(home, keys.ring.names, sync=sync, on_health=on_health)
            )
            stack.callback(store.close)
            registry = Registry(store, keys)
            peers = Peers(home, registry)
            stack.callback(peers.close)
        yield State(store, SqlLedger(store), registry, peers)


def _fill_reserve(home: Home) -> None:
    with suppress(OSError), home.locked():
        home.fill_reserve()


def check_database(database: DatabaseSettings) -> None:
    """Raises for what is wrong with the settings, without connecting."""
    _check_extra()
    from oxios_server.cluster.credentials import parameters
    from oxios_server.cluster.postgres.connections import Unusable

    try:
        parameters(database)
    except Unusable as error:
        raise InvalidRequest(f"database.password_file: {error.details}") from None


def _check_extra() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise Unavailable(
            "a database needs the extra postgres, which is not installed",
            remedy=how_to_install("postgres"),
        ) from None
