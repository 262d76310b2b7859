"""Opens the state of a kernel whose configuration names a database."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from oxios.errors import Conflict, Unavailable
from oxios_server.cluster import adoption, credentials, keyring, marker
from oxios_server.cluster.node import Cluster
from oxios_server.cluster.postgres import schema
from oxios_server.cluster.postgres.connections import Server, Session, Unusable
from oxios_server.cluster.postgres.knowledge import PostgresKnowledge
from oxios_server.cluster.postgres.store import PostgresStore
from oxios_server.cluster.settings import DatabaseSettings
from oxios_server.core.context import Core
from oxios_server.core.home import Home, StateLost
from oxios_server.core.keys import OWNER, Keys
from oxios_server.core.peers import Peers, in_use
from oxios_server.core.store import watermark
from oxios_server.core.store.local import LocalStore
from oxios_server.core.work import Registry
from oxios_server.domains.memory.knowledge import Knowledge

# For a migration, or for taking over a large home.
_SETUP_SECONDS = 600


@contextmanager
def joined(
    home: Home,
    keys: Keys,
    settings: DatabaseSettings,
    sync: bool,
    on_health: Callable[[bool], object],
    recovering: bool,
) -> Iterator[tuple[PostgresStore, Registry, Peers, Callable[[Core], None]]]:
    with ExitStack() as stack:
        server = Server(partial(credentials.parameters, settings), settings.lease / 2)
        stack.callback(server.close)
        store = PostgresStore(server, sync=sync, on_revoked=partial(_note_revoked, home, keys))
        registry = Registry(store, keys)
        try:
            with closing(server.session(_SETUP_SECONDS)) as session:
                deployment = _enrol(home, keys, session, recovering)
            cluster = Cluster(home, registry, keys, server, store, settings, on_health, recovering)
            stack.callback(cluster.close)
            cluster.join()
        except Unusable as error:
            raise Unavailable(f"the database cannot be used: {error.details}") from None
        keys.publish = partial(keyring.publish, server.session())
        if recovering:
            keys.rotate(keys.ring.current, 0)
        with home.locked():
            mark = None if recovering else watermark.read(home)
            if not (mark and mark.joined and mark.store == deployment):
                watermark.write(home, watermark.Watermark(keys.ring.current, deployment, True))
        knowledge = PostgresKnowledge(server)

        def provide(core: Core) -> None:
            core.provide(Knowledge, partial(Knowledge.on, knowledge))

        yield store, registry, cluster, provide


def _note_revoked(home: Home, keys: Keys, link: str) -> None:
    with suppress(Unavailable):
        watermark.advance(home, marker.read(home) or "", revoked=link, key=keys.ring.current)


def _enrol(home: Home, keys: Keys, session: Session, recovering: bool) -> str:
    schema.migrate(session)
    with session.held() as db:
        deployment = schema.deployment(db)
    if marker.read(home) is None:
        with home.locked():
            if marker.read(home) is None:
                if not recovering:
                    _check_nothing_lost(home, keys, deployment)
                _take_over(home, keys, session)
                marker.write(home, deployment)
    marker.check_same(home, marker.read(home), deployment)
    with session.writing(schema.STORE_LOCK) as db:
        keyring.check(db, keys)
    return deployment


def _check_nothing_lost(home: Home, keys: Keys, deployment: str) -> None:
    """The keys go on working, so all that was revoked under them must come along."""
    mark = watermark.read(home)
    if mark and mark.joined:
        if mark.store != deployment:
            raise StateLost(f"this home has used another database, and its {marker.NAME} is gone")
    elif mark.store if mark else (home.path / OWNER).exists():
        with closing(LocalStore(home, keys.ring.names)) as store:
            store.catch_up()


def _take_over(home: Home, keys: Keys, session: Session) -> None:
    if in_use(home):
        raise Conflict(
            "cannot join: another kernel runs on this home without the database",
            remedy="stop it first",
        )
    with session.writing(schema.STORE_LOCK, sync=True) as db:
        keyring.check(db, keys)
        adoption.adopt(home, db)
