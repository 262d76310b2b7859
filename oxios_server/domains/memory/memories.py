"""One caller's handle on the memories of its spaces."""

from __future__ import annotations

import heapq
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

from oxios._shared.scopes import one_of
from oxios.agent.retrieval import Embedder
from oxios.errors import DeadlineExceeded, InvalidRequest, NotFound, Unavailable
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.work import Work
from oxios_server.domains import checks
from oxios_server.domains.memory import embedding, search
from oxios_server.domains.memory.knowledge import Knowledge
from oxios_server.domains.memory.spaces import Spaces
from oxios_server.domains.memory.store import Filter, Memory
from oxios_server.domains.memory.text import LONG, storable, terms_of
from oxios_server.runtime.helpers import Helpers

TYPES = ("fact", "episode", "knowledge")
_MAX_TAGS, _TAG_BYTES = 16, 64


def new_memory(space: str, text: str, kind: Filter, importance: float, author: str) -> Memory:
    if not text.strip():
        raise InvalidRequest("the text is blank")
    if not 0 <= importance <= 1:
        raise InvalidRequest(f"importance is from 0 to 1, not {importance:g}")
    text = storable(text, "the text", LONG)
    terms = "".join(f" {term} " for term in terms_of(" ".join([text, *kind.tags])))
    id, type = os.urandom(12).hex(), kind.type or TYPES[0]
    return Memory(id, space, text, type, kind.tags, importance, time.time(), author, terms)


@dataclass(frozen=True)
class Memories:
    _knowledge: Knowledge
    _caller: Caller
    _work: Work
    _spaces: Spaces
    _embedder: Callable[[], Embedder | None]

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        embedder = cache(partial(embedding.embedder, partial(call.get, Helpers)))
        return cls(core.part(Knowledge), call.caller, call.work, call.get(Spaces), embedder)

    @staticmethod
    def labels(type: str, tags: Sequence[str]) -> Filter:
        with checks.invalid():
            type = type and one_of(type[:64], TYPES, "type")
        if len(tags) > _MAX_TAGS or not all(tags):
            raise InvalidRequest(f"give at most {_MAX_TAGS} tags, and no empty one")
        return Filter(
            type, tuple(dict.fromkeys(storable(tag, "a tag", _TAG_BYTES) for tag in tags))
        )

    def write(self, space: str, text: str, kind: Filter, importance: float) -> Memory:
        memory = new_memory(self._spaces.get(space).name, text, kind, importance, self._caller.id)
        # First, so that an embedder that cannot be loaded fails the call before it has an effect.
        embedder = self._embedder()
        self._knowledge.memories.add([memory], self._caller.ids[0])
        if embedder:
            # The memory is stored by now. The next write or search makes a missing vector.
            with suppress(Unavailable, DeadlineExceeded):
                self._knowledge.meaning.catch_up(embedder, memory.space)
        return memory

    def read(self, id: str) -> Memory:
        memory = self._knowledge.memories.get(id)
        if memory is None or not self._spaces.holds(memory.space):
            raise _missing(id)
        return memory

    def forget(self, id: str) -> None:
        # With the space that was checked, in case it has been merged since.
        if not self._knowledge.memories.remove(id, self.read(id).space):
            raise _missing(id)

    def latest(self, space: str, only: Filter, before: int | None, limit: int) -> list[Memory]:
        return self._knowledge.memories.latest(self._spaces.get(space).name, only, before, limit)

    def search(self, space: str, query: str, only: Filter, limit: int) -> list[Memory]:
        query = storable(query, "the query", LONG)
        found: list[tuple[float, Memory]] = []
        for name in [self._spaces.get(space).name] if space else self._spaces.own:
            self._work.check()
            found += search.scored(self._knowledge, name, query, only, self._embedder)
            found = heapq.nlargest(limit, found, key=lambda hit: (hit[0], hit[1].created))
        return [memory for _, memory in found]


def _missing(id: str) -> NotFound:
    return NotFound(f"there is no memory {id[:64]} in this token's spaces")
