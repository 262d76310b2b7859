"""Memories by meaning. Without an embedder none of this runs, and NumPy is not needed.

Vectors are made in the order of a space's memories, so one number says how far they have got, for
the store and for each kernel's copy of them.
"""

from __future__ import annotations

import threading
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from oxios_server.domains.memory.store.memories import SqlMemories

if TYPE_CHECKING:
    from oxios.agent.retrieval import Embedder

# How many memories one call embeds, of those that were stored or merged without a vector.
_CATCH_UP = 32
_NEAREST = 100
# Below this cosine, texts are as good as unrelated.
_RELATED = 0.25
_BLOCK = 4096
_CACHED_VECTORS = 250_000


class _Vectors:
    """One space's, in blocks, so that adding one copies little."""

    def __init__(self) -> None:
        self.numbers: list[Any] = []
        self.blocks: list[Any] = []

    def __len__(self) -> int:
        return sum(map(len, self.numbers))

    @property
    def last(self) -> int:
        return int(self.numbers[-1][-1]) if self.numbers else 0

    def extend(self, stored: dict[int, bytes]) -> None:
        import numpy

        numbers = numpy.array(list(stored))
        flat = numpy.frombuffer(b"".join(stored.values()), "<f2")
        block = flat.reshape(len(stored), -1).astype(numpy.float32)
        if self.blocks and len(self.blocks[-1]) < _BLOCK:
            numbers = numpy.concatenate([self.numbers.pop(), numbers])
            block = numpy.concatenate([self.blocks.pop(), block])
        self.numbers.append(numbers)
        self.blocks.append(block)


class Meaning:
    def __init__(self, store: SqlMemories) -> None:
        self._store = store
        self._lock = threading.Lock()
        # The least recently used first.
        self._cache: dict[str, _Vectors] = {}

    def catch_up(self, embedder: Embedder, space: str) -> None:
        import numpy

        if memories := self._store.unembedded(space, embedder.name, _CATCH_UP):
            made = numpy.array(embedder.embed([memory.text for memory in memories]), "<f2")
            vectors = {m.number: row.tobytes() for m, row in zip(memories, made, strict=True)}
            self._store.add_vectors(space, embedder.name, vectors)

    def closeness(
        self,
        embedder: Embedder,
        space: str,
        query: str,
        also: Collection[int],
        among: Collection[int] | None,
    ) -> dict[int, float]:
        """The query's cosine with its nearest memories and with `also`, by number."""
        import numpy

        self.catch_up(embedder, space)
        wanted = numpy.array(embedder.embed([query])[0], numpy.float32)
        with self._lock:
            vectors = self._current(embedder.name, space)
            if not vectors:
                return {}
            numbers = numpy.concatenate(vectors.numbers)
            # Not BLAS, whose threads cost more than they save here, and spin afterwards.
            cosines = numpy.concatenate([numpy.einsum("ij,j", b, wanted) for b in vectors.blocks])
        related = cosines >= _RELATED
        if among is not None:
            related &= numpy.isin(numbers, list(among))
        rows = numpy.flatnonzero(related)
        if len(rows) > _NEAREST:
            rows = rows[numpy.argpartition(-cosines[rows], _NEAREST)[:_NEAREST]]
        rows = numpy.union1d(rows, numpy.flatnonzero(numpy.isin(numbers, list(also))))
        return dict(zip(numbers[rows].tolist(), cosines[rows].clip(0).tolist(), strict=True))

    def _current(self, embedder: str, space: str) -> _Vectors:
        vectors = self._cache.pop(space, None) or _Vectors()
        # Forgotten memories stay in the copy, and must not crowd out the living.
        living = self._store.frequencies(space, ()).memories
        if len(vectors) - living > min(_NEAREST // 2, living):
            vectors = _Vectors()
        while stored := self._store.vectors(space, embedder, vectors.last, _BLOCK):
            vectors.extend(stored)
        while self._cache and len(vectors) + sum(map(len, self._cache.values())) > _CACHED_VECTORS:
            del self._cache[next(iter(self._cache))]
        self._cache[space] = vectors
        return vectors
