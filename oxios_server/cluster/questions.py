"""Questions from one node to all the others, through the database.

Each is a row until it is answered, so a node that missed the notification finds it later.
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from oxios.errors import OxiosError
from oxios_server.cluster.postgres.connections import Server
from oxios_server.core import log
from oxios_server.core.peers import Answer, Question

# Nothing notifies when a lease ends.
_RECHECK_SECONDS = 0.1


class Questions:
    def __init__(self, server: Server, reply: Callable[[Question], Any]) -> None:
        # A question that a crash loses is only left unanswered, so none waits for the disk.
        self._session = server.session(setup="SET synchronous_commit = off")
        self._reply = reply
        self._taken: set[str] = set()
        self._waiting: set[threading.Event] = set()

    def wake(self) -> None:
        for event in self._waiting.copy():
            event.set()

    def ask(
        self, asker: str, question: Question, seconds: float, enough: Callable[[Any], bool]
    ) -> list[Answer]:
        """From each node that has a lease. One that leaves, or whose lease ends, is left out."""
        id, end, heard = os.urandom(8).hex(), time.monotonic() + seconds, threading.Event()
        asked = self._session.ask(
            """INSERT INTO questions (id, node, asker, body) SELECT ?, id, ?, ? FROM nodes
            WHERE id <> ? AND expires > clock_timestamp() RETURNING node""",
            *(id, asker, json.dumps(question), asker),
        )
        if not asked:
            return []
        self._waiting.add(heard)
        try:
            while True:
                heard.clear()
                answers = self._answers(id, [node for (node,) in asked])
                given = [answer.body for answer in answers if answer.body is not None]
                if len(given) == len(answers) or any(map(enough, given)) or time.monotonic() > end:
                    return answers
                heard.wait(_RECHECK_SECONDS)
        finally:
            self._waiting.discard(heard)
            with suppress(OxiosError):
                stale = "asked < now() - interval '1 hour'"
                self._session.ask(f"DELETE FROM questions WHERE id = ? OR {stale}", id)

    def serve(self, node: str) -> None:
        """Starts to answer what is open. Not from two threads at once."""
        taken = self._taken.copy()
        query = "SELECT id, body FROM questions WHERE node = ? AND answer IS NULL"
        for id, body in self._session.ask(query, node):
            if id not in taken:
                self._taken.add(id)
                threading.Thread(target=self._answer, args=(id, node, body), daemon=True).start()

    def _answers(self, id: str, nodes: list[str]) -> list[Answer]:
        rows = self._session.ask(
            """SELECT nodes.id, address, answer FROM nodes
            LEFT JOIN questions ON node = nodes.id AND questions.id = ?
            WHERE nodes.id = ANY(?) AND (expires > clock_timestamp() OR answer IS NOT NULL)""",
            *(id, nodes),
        )
        return [Answer(node, at, json.loads(body or "null")) for node, at, body in rows]

    def _answer(self, id: str, node: str, body: str) -> None:
        try:
            answer = json.dumps(self._reply(json.loads(body)))
            query = "UPDATE questions SET answer = ? WHERE id = ? AND node = ?"
            self._session.ask(query, answer, id, node)
        except (OxiosError, OSError):
            log.failure("another node could not be answered")
        finally:
            self._taken.discard(id)
