"""A PostgreSQL server of the tests' own, a relay in front of it, and nodes that use it."""

import itertools
import os
import pwd
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import psycopg
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import Server, eventually
from needs import POSTGRES
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys

PASSWORD = "canary-Pa55word"


class Postgres:
    """It listens only on a socket in its own folder. The role `oxios` is no superuser."""

    def __init__(self, *, durable=False):
        self.folder = Path(tempfile.mkdtemp(prefix="oxios-pg-"))
        self._durable = durable
        self._numbers = itertools.count()
        self._as_user = []
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            # Popen's own `user` forks, and gRPC's handlers for that can abort the child.
            ids = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
            self._as_user = [shutil.which("setpriv"), *ids]
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        # A collation unlike Python's order, as most servers have.
        locale = ["--locale", "C.UTF-8", "--locale-provider", "icu", "--icu-locale", "en"]
        made = self._spawn("initdb", "--no-sync", "-U", "admin", "-E", "UTF8", *locale)
        assert made.wait() == 0, (self.folder / "log").read_text()
        (self.folder / "data/pg_hba.conf").write_text(
            "local all admin trust\nlocal all oxios password\n"
        )
        self.start()
        self.sql(f"CREATE ROLE oxios LOGIN PASSWORD '{PASSWORD}'")

    def _spawn(self, program, *arguments):
        path = Path(POSTGRES).resolve().parent / program
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                [*self._as_user, path, "-D", "data", *arguments],
                cwd=self.folder,
                env={},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def start(self):
        hasty = [] if self._durable else ["-F"]
        self.process = self._spawn("postgres", "-h", "", "-k", self.folder, *hasty)

        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")

        eventually(answers, 60)

    def crash(self):
        """Every process quits at once, with no checkpoint and no goodbye."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def sql(self, query, *values, url="/postgres"):
        name = url.partition("?")[0].rpartition("/")[2]
        settings = {"host": str(self.folder), "user": "admin", "options": "-c search_path=oxios"}
        with psycopg.connect(dbname=name, autocommit=True, **settings) as db:
            cursor = db.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None

    def hang_up(self, url, along="SELECT"):
        """Ends the connections of `oxios` to a database, in one statement with `along`."""
        ours = "FROM pg_stat_activity WHERE usename = 'oxios' AND datname = current_database()"
        query = f"WITH along AS ({along}) SELECT pid, pg_terminate_backend(pid) {ours}"
        pids = [pid for pid, _ in self.sql(query, url=url)]
        assert pids
        eventually(lambda: not self.sql(f"SELECT {ours} AND pid = ANY(%s)", pids, url=url))

    def database(self):
        """The URL of a new one."""
        name = f"test{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER oxios")
        return f"postgresql://oxios:{PASSWORD}@/{name}?host={self.folder}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)


_shared = []


@pytest.fixture(scope="session")
def postgres(request):
    """One for all the folders that import this."""
    if not _shared:
        _shared.append(Postgres())
        request.config.add_cleanup(_shared[0].__exit__)
    return _shared[0]


class Relay:
    """A loopback port that leads to the server. With `open` cleared it swallows every byte, and
    tells neither side."""

    def __init__(self, postgres):
        self.open = threading.Event()
        self.open.set()
        self._target = f"{postgres.folder}/.s.PGSQL.5432"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, direct):
        port = self._listener.getsockname()[1]
        return direct.partition("?")[0].replace("@/", f"@127.0.0.1:{port}/")

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._sockets += [near, far]
                far.connect(self._target)
                threading.Thread(target=self._pump, args=(near, far), daemon=True).start()

    def _pump(self, near, far):
        with suppress(OSError, ValueError):
            while True:
                source = select.select([near, far], [], [])[0][0]
                data = source.recv(1 << 16)
                if not self.open.is_set():
                    return
                if not data:
                    break
                (far if source is near else near).sendall(data)
        near.close()
        far.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def configure(home, url, *, like=None, lease="60s", storage=None):
    """Makes a node's home. `like` is a home to copy the root key from."""
    home.mkdir(0o700, exist_ok=True)
    if like:
        shutil.copy(like / "keys.json", home)
    table = f'url = "{url}"\nlease = "{lease}"\nadvertise = "unix:{home}/kernel.sock"'
    storage = f'[storage]\nroot = "{storage}"\n' if storage else ""
    (home / "config.toml").write_text(f"version = 1\n{storage}[database]\n{table}\n")
    return home


def node(home, url, **options):
    return Server(configure(home, url, **options))


@contextmanager
def two_nodes(first, second, url, **options):
    """They start side by side. `options` are the first's."""
    Keys(Home(str(configure(first, url, **options))))
    homes = (first, configure(second, url, like=first, storage=options.get("storage")))
    with ExitStack() as stack:
        with ThreadPoolExecutor() as threads:
            starting = [threads.submit(lambda h: stack.enter_context(Server(h)), h) for h in homes]
        yield [each.result() for each in starting]


def serving(server):
    with grpc.insecure_channel(server.address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == reply.SERVING
