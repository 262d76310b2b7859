"""Opens the state of a kernel whose configuration names a database."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial

from oxios.errors import Conflict, Unavailable
from oxios_server.authority.keys import Keys
from oxios_server.authority.peers import Peers, in_use
from oxios_server.authority.work import Registry
from oxios_server.home import Home
from oxios_server.knowledge import Knowledge
from oxios_server.nodes import adoption, credentials, keyring, marker
from oxios_server.nodes.cluster import Cluster
from oxios_server.nodes.settings import DatabaseSettings
from oxios_server.store.postgres import schema
from oxios_server.store.postgres.knowledge import PostgresKnowledge
from oxios_server.store.postgres.lines import Line, Server, Unusable
from oxios_server.store.postgres.store import PostgresStore

# For a migration, or for taking over a large home.
_SETUP_SECONDS = 600


@contextmanager
def joined(
    home: Home,
    keys: Keys,
    settings: DatabaseSettings,
    sync: bool,
    on_health: Callable[[bool], object],
) -> Iterator[tuple[PostgresStore, Registry, Peers, Callable[[], Knowledge]]]:
    with ExitStack() as stack:
        server = Server(partial(credentials.parameters, settings), settings.lease / 2)
        stack.callback(server.close)
        store = PostgresStore(server, sync=sync)
        registry = Registry(store, keys)
        try:
            with closing(server.line(_SETUP_SECONDS)) as line:
                _enrol(home, keys, line)
            cluster = Cluster(home, registry, keys, server, store, settings, on_health)
            stack.callback(cluster.close)
            cluster.join()
        except Unusable as error:
            raise Unavailable(f"the database cannot be used: {error.cause}") from None
        keys.publish = partial(keyring.publish, server.line())
        knowledge = PostgresKnowledge(server)
        yield store, registry, cluster, cache(lambda: Knowledge.on(knowledge))


def _enrol(home: Home, keys: Keys, line: Line) -> None:
    schema.migrate(line)
    with line.held() as db:
        deployment = schema.deployment(db)
    if marker.read(home) is None:
        with home.locked():
            if marker.read(home) is None:
                _take_over(home, keys, line)
                marker.write(home, deployment)
    marker.check_same(home, marker.read(home), deployment)
    with line.writing(schema.STORE_LOCK) as db:
        keyring.check(db, keys)


def _take_over(home: Home, keys: Keys, line: Line) -> None:
    if in_use(home):
        raise Conflict(
            "cannot join: another kernel runs on this home without the database",
            remedy="stop it first",
        )
    with line.writing(schema.STORE_LOCK, sync=True) as db:
        keyring.check(db, keys)
        adoption.adopt(home, db)
