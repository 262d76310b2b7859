"""Each test runs on both stores. Every `open` gives another kernel's view of the same state."""

from contextlib import ExitStack, closing
from functools import partial
from types import SimpleNamespace

import pytest

from nodes.rig import postgres  # noqa: F401
from oxios_server.cluster.credentials import parameters
from oxios_server.cluster.postgres import schema
from oxios_server.cluster.postgres.connections import Server
from oxios_server.cluster.postgres.knowledge import PostgresKnowledge
from oxios_server.cluster.postgres.store import PostgresStore
from oxios_server.cluster.settings import DatabaseSettings
from oxios_server.core.home import Home
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.domains.memory.knowledge import Knowledge
from oxios_server.domains.memory.store.database import Database


@pytest.fixture(scope="session")
def url(postgres):  # noqa: F811
    return postgres.database()


@pytest.fixture
def connect(url):
    """Gives servers for a database that starts with no schema."""
    with ExitStack() as stack:

        def make():
            server = Server(partial(parameters, DatabaseSettings(url=url)), 60)
            return stack.enter_context(closing(server))

        make().session().ask("DROP SCHEMA IF EXISTS oxios CASCADE")
        yield make


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request, home):
    if request.param == "postgres":
        connect = request.getfixturevalue("connect")
        schema.migrate(connect().session())
        return SimpleNamespace(
            store=lambda: PostgresStore(connect()), knowledge=lambda: PostgresKnowledge(connect())
        )
    own = Home(str(home))
    return SimpleNamespace(
        store=lambda: SqliteStore(own.path / "state.db"), knowledge=lambda: Database(own)
    )


@pytest.fixture
def stores(backend):
    with closing(backend.store()) as first, closing(backend.store()) as second:
        yield first, second


@pytest.fixture
def store(stores):
    return stores[0]


@pytest.fixture
def database(backend):
    with closing(backend.knowledge()) as opened:
        yield opened


@pytest.fixture
def knowledge(database):
    return Knowledge.on(database)
