"""The other kernels that share the database."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from oxios.errors import OxiosError
from oxios_server.cluster import keyring, marker
from oxios_server.cluster.lease import Hooks, Lease
from oxios_server.cluster.postgres import schema
from oxios_server.cluster.postgres.connections import Server, Session
from oxios_server.cluster.postgres.store import PostgresStore
from oxios_server.cluster.questions import Questions
from oxios_server.cluster.settings import DatabaseSettings
from oxios_server.core import log
from oxios_server.core.account import record_body
from oxios_server.core.home import Home, StateLost
from oxios_server.core.keys import Keys
from oxios_server.core.peers import ANSWER_SECONDS, Answer, Peers, Question
from oxios_server.core.store import watermark
from oxios_server.core.work import Registry, Stop, count, wait_for


class Cluster(Peers):
    """It keeps the home's socket too, so that a dead kernel's files are cleared away."""

    spans_hosts = True

    def __init__(
        self,
        home: Home,
        registry: Registry,
        keys: Keys,
        server: Server,
        store: PostgresStore,
        settings: DatabaseSettings,
        on_health: Callable[[bool], object],
        recovering: bool = False,
    ) -> None:
        self._recovering = recovering
        self.address = settings.advertise
        self._home, self._deployment = home, marker.read(home)
        self._keys = keys
        self._store = store
        self._session = server.session()
        self._questions = Questions(server, self._reply)
        self._due, self._renewed = threading.Event(), threading.Event()
        self._closed = False
        # The audit records of lost leases, which could not be written at the time.
        self._unrecorded: list[str] = []
        hooks = Hooks(
            check=self._check,
            connected=self._connected,
            renewed=self._recheck,
            heard=self._heard,
            health=on_health,
            ended=self._end_work,
        )
        self._lease = Lease(server, settings.lease, self.address, hooks)
        super().__init__(home, registry)

    def join(self) -> None:
        self._lease.start()
        threading.Thread(target=self._do_chores, name="oxios-node", daemon=True).start()

    @property
    def id(self) -> str:
        return self._lease.id

    def alive(self, kernel: str) -> bool:
        query = "SELECT 1 FROM nodes WHERE id = ? AND expires > clock_timestamp()"
        return kernel == self.id or bool(self._session.ask(query, kernel))

    def nudge(self) -> None:
        """The database does, as part of the change."""

    def ask(
        self, question: Question, seconds: float, enough: Callable[[Any], bool] = lambda _: False
    ) -> list[Answer]:
        return self._questions.ask(self.id, question, seconds, enough)

    def close(self) -> None:
        self._closed = True
        self._due.set()
        self._lease.close()
        super().close()

    def _stop_elsewhere(self) -> list[int | None]:
        try:
            # Long enough to outlast the lease of a node that has just died.
            [(longest,)] = self._session.ask(
                "SELECT extract(epoch FROM max(expires) - clock_timestamp()) FROM nodes"
            )
            answers = self.ask({"about": "stop"}, float(longest or 0) + ANSWER_SECONDS)
        except OxiosError:
            return [None]
        return [answer.body and answer.body["stopped"] for answer in answers]

    def _reply(self, question: Question) -> Any:
        if question["about"] != "stop":
            return super()._reply(question)
        with self._session.held() as db:
            keyring.follow(db, self._keys)
        works = self._registry.stop_revoked()
        return {"stopped": count(works) if wait_for(works) else None}

    def _check(self, db: Session) -> None:
        """The database may have been replaced or upgraded under a running node."""
        marker.check_same(self._home, self._deployment, schema.deployment(db))
        keyring.keep_up(db, self._keys)
        mark = None if self._recovering else watermark.read(self._home)
        if not (mark and mark.joined and mark.revoked):
            return
        # Once its key has ended, the token is dead with or without its revocation.
        matters = self._keys.ring.ends.get(mark.key, math.inf) > time.time()
        query = "SELECT 1 FROM revocations WHERE link = ?"
        if matters and not db.execute(query, (mark.revoked,)).fetchall():
            raise StateLost(
                "the database lacks a revocation that this node made, so it is an older copy",
                remedy="restore a newer one, or end every token with: oxios key rotate --grace 0",
            )

    def _connected(self) -> None:
        # Whatever was said while it was not listening.
        self.changes.notify()

    def _recheck(self) -> None:
        """For a node that revoked, and died before it could tell."""
        self._renewed.set()
        self._due.set()

    def _heard(self, payloads: set[str]) -> None:
        if schema.LEDGER in payloads:
            self.changes.notify()
        if self.id in payloads:
            self._questions.wake()
            self._due.set()

    def _end_work(self) -> None:
        works = self._registry.stop(lambda work: not work.dormant, Stop.CUT_OFF)
        self._unrecorded.append(
            record_body("lease_end", "", (), node=self.id, stopped=count(works))
        )
        log.info("the lease has ended", node=self.id, stopped=count(works))

    def _do_chores(self) -> None:
        while self._due.wait() and not self._closed:
            self._due.clear()
            with suppress(OxiosError, RuntimeError):
                self._questions.serve(self.id)
                if self._renewed.is_set():
                    self._renewed.clear()
                    self._registry.stop_revoked()
                self._store.catch_up()
                while self._unrecorded:
                    self._store.append(self._unrecorded[0])
                    del self._unrecorded[0]
