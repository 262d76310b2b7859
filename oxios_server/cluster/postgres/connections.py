"""Connections that never wait for ever.

A network that drops packets gives no error, so a watchdog shuts the socket of a statement that is
overdue. Each kind of work has a session of its own, so a long read holds up no admission.
"""

from __future__ import annotations

import math
import os
import re
import select
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg

from oxios._shared.shared_socket import SharedSocket
from oxios.errors import Unavailable

_WATCH_SECONDS = 0.25
# Every other value waits for the disk already, and some for a standby too.
_DURABLE = """SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off';"""
_PLACEHOLDER = re.compile(r"\?|(?<!:):([a-z_]+)")


class Unusable(Unavailable):
    """`details` may name hosts and users, so it is for the operator and not for callers."""

    def __init__(self, details: str) -> None:
        super().__init__("this node cannot use its database", retry_after=1)
        self.details = details


class Rows(list[Any]):
    rowcount = 0

    def fetchone(self) -> Any:
        return self[0] if self else None

    def fetchall(self) -> list[Any]:
        return self


class Server:
    """`parameters` gives libpq's, afresh for each connection.

    The server ends a transaction that has been silent for `silence` seconds, so that a node which
    is cut off in the middle of one does not keep the others from writing.
    """

    def __init__(self, parameters: Callable[[], Mapping[str, Any]], silence: float) -> None:
        self._parameters = parameters
        self._silence = silence
        self._sessions: list[Session] = []
        self._closed = threading.Event()
        self.suspended = False
        threading.Thread(target=self._watch, name="oxios-database", daemon=True).start()

    def session(self, patience: float = 30, *, vital: bool = False, setup: str = "") -> Session:
        """It connects at its first use. A `vital` one works while the rest are suspended."""
        session = Session(self, patience, vital, setup)
        self._sessions.append(session)
        return session

    def suspend(self) -> None:
        """Fails what is in progress, and all that follows until `resume`."""
        self.suspended = True
        for session in self._sessions:
            if not session.vital:
                session.cut()

    def resume(self) -> None:
        self.suspended = self._closed.is_set()

    def close(self) -> None:
        self._closed.set()
        self.suspended = True
        for session in self._sessions:
            session.close()

    def _connect(self) -> psycopg.Connection[Any]:
        wait = max(2, min(10, math.ceil(self._silence)))
        usual = {"connect_timeout": wait, "application_name": "oxios"}
        # Where several hosts are named, this finds the primary.
        usual["target_session_attrs"] = "read-write"
        given: dict[str, Any] = {**usual, **self._parameters(), "client_encoding": "UTF8"}
        return psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **given)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            for session in self._sessions:
                if time.monotonic() > session.due:
                    session.overdue = True
                    session.cut()


class Session:
    """One connection, for one thread at a time. Run statements within `held`."""

    def __init__(self, server: Server, patience: float, vital: bool, setup: str) -> None:
        self.vital = vital
        self.due = math.inf
        self.overdue = False
        self._server = server
        self._patience = patience
        self._setup = setup
        self._lock = threading.Lock()
        self._connection: psycopg.Connection[Any] | None = None
        # A copy of the descriptor, which stays ours when libpq closes its own.
        self._socket: SharedSocket | None = None

    @contextmanager
    def held(self) -> Iterator[Session]:
        """Raises Unusable."""
        if not self._lock.acquire(timeout=self._patience):
            raise Unusable("it is too busy")
        try:
            self._open()
            yield self
        except psycopg.Error as error:
            self._drop()
            late = f"it did not answer within {self._patience:g} s"
            raise Unusable(late if self.overdue else " ".join(str(error).split())) from None
        finally:
            self._lock.release()

    @contextmanager
    def writing(self, lock: int, *, sync: bool = False) -> Iterator[Session]:
        """A transaction that waits for every other with the same `lock`, on any node."""
        with self.held(), self.transaction(lock, sync=sync):
            yield self

    @contextmanager
    def transaction(self, lock: int, *, sync: bool = False) -> Iterator[None]:
        """The same, on a session that is held already."""
        durable = _DURABLE if sync else ""
        try:
            self.execute(
                f"""BEGIN ISOLATION LEVEL READ COMMITTED; {durable}
                SELECT pg_advisory_xact_lock({lock})"""
            )
            yield
            self.execute("COMMIT")
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, psycopg.Error):
                self.execute("ROLLBACK")
            else:
                self._drop()
            raise

    def execute(self, query: str, values: Any = (), /) -> Rows:
        text, ordered = _statement(query, values)
        with self._cursor() as cursor:
            cursor.execute(text, ordered or None, prepare=None if ordered else False)
            found = cursor.fetchall() if cursor.rownumber is not None else ()
            rows = Rows(tuple(map(_loaded, row)) for row in found)
            rows.rowcount = cursor.rowcount
        return rows

    def executemany(self, query: str, rows: Iterable[Any], /) -> None:
        if statements := [_statement(query, row) for row in rows]:
            with self._cursor() as cursor:
                cursor.executemany(statements[0][0], [values for _, values in statements])

    def ask(self, query: str, *values: object) -> Rows:
        """One statement by itself."""
        with self.held():
            return self.execute(query, values)

    def notices(self, seconds: float) -> set[str]:
        """The payloads of the next notifications, or none when the time is up."""
        assert self._connection
        return {each.payload for each in self._connection.notifies(timeout=seconds, stop_after=1)}

    def cut(self) -> None:
        """From any thread."""
        if copy := self._socket:
            copy.shutdown()

    def close(self) -> None:
        if not self._lock.acquire(blocking=False):
            self.cut()
            return
        self._drop()
        self._lock.release()

    @contextmanager
    def _cursor(self) -> Iterator[psycopg.Cursor[Any]]:
        assert self._connection
        self.due = time.monotonic() + self._patience
        try:
            yield self._connection.cursor()
        finally:
            self.due = math.inf

    def _open(self) -> None:
        self._check()
        if self._connection and not self._hung_up():
            return
        self._drop()
        self.overdue = False
        self._connection = self._server._connect()
        self._socket = SharedSocket(socket.socket(fileno=os.dup(self._connection.fileno())))
        # Again, since there was no socket to cut while it connected.
        self._check()
        # A plan is kept, and one made for a small table would go on scanning it as it grows.
        self.execute(
            f"""SET search_path = oxios; SET extra_float_digits = 3; SET jit = off;
            SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
            SET idle_in_transaction_session_timeout = {int(self._server._silence * 1000)};
            {self._setup}"""
        )

    def _check(self) -> None:
        if self._server.suspended and not self.vital:
            self._drop()
            raise Unusable("the node is cut off from it")

    def _hung_up(self) -> bool:
        assert self._socket
        poll = select.poll()
        with self._socket.used() as copy:
            poll.register(copy, select.POLLRDHUP)
            return bool(poll.poll(0))

    def _drop(self) -> None:
        connection, copy = self._connection, self._socket
        self._connection = self._socket = None
        if connection:
            connection.close()
        if copy:
            copy.close()


@lru_cache(maxsize=512)
def _numbered(query: str) -> tuple[str, tuple[str, ...]]:
    names: list[str] = []

    def number(match: re.Match[str]) -> str:
        names.append(match[1])
        return f"${len(names)}"

    return _PLACEHOLDER.sub(number, query), tuple(names)


def _statement(query: str, values: Any) -> tuple[str, list[Any]]:
    """Makes the shared SQL fit for PostgreSQL: from `?` or `:name` to `$1`."""
    text, names = _numbered(query)
    ordered = [values[name] for name in names] if isinstance(values, Mapping) else values
    return text, [_stored(value) for value in ordered]


def _stored(value: Any) -> Any:
    """Its text cannot hold NUL, so that is escaped, in a way that keeps the order of texts."""
    if isinstance(value, str):
        return value.replace("\1", "\1\3").replace("\0", "\1\2")
    return int(value) if isinstance(value, bool) else value


def _loaded(value: Any) -> Any:
    if isinstance(value, str) and "\1" in value:
        return value.replace("\1\2", "\0").replace("\1\3", "\1")
    return value
