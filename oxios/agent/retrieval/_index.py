"""Texts by key, ranked by shared words and, given an embedder, by meaning too."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from oxios.agent.retrieval._embedder import Embedder
from oxios.agent.retrieval._lexical import Lexical

# The embedder's share of a hybrid score, for a query in a language that it reads.
_MEANING = 0.8
# How many of the best matches are reranked.
_RERANKED = 256


class Hit(NamedTuple):
    key: str
    # Higher is better. Comparable only within one search.
    score: float


class Index:
    """Safe to share between threads."""

    def __init__(
        self, texts: Mapping[str, str] | None = None, embedder: Embedder | None = None
    ) -> None:
        self._embedder = embedder
        self._lock = threading.Lock()
        self._lexical = Lexical()
        self._texts: dict[str, str] = {}
        self._slots: dict[str, int] = {}
        self._free: list[int] = []
        self._vectors: dict[str, Any] = {}
        self._matrix: Any = None
        self._reranker: Any = None
        self.sync(texts or {})

    def __len__(self) -> int:
        return len(self._texts)

    def sync(self, texts: Mapping[str, str]) -> None:
        """Makes the index hold exactly these texts. Only those that changed are read again."""
        with self._lock:
            new = {key: text for key, text in texts.items() if self._texts.get(key) != text}
            # First, so that a failing embedder leaves the index as it was.
            vectors = {}
            if self._embedder and new:
                vectors = dict(zip(new, self._embedder.embed(list(new.values())), strict=True))
            for key in [key for key in self._texts if key in new or key not in texts]:
                self._free.append(self._slots.pop(key))
                self._lexical.remove(self._free[-1], self._texts.pop(key))
                self._vectors.pop(key, None)
                self._matrix = None
            for key, text in new.items():
                slot = self._free.pop() if self._free else len(self._slots)
                self._slots[key], self._texts[key] = slot, text
                self._lexical.add(slot, text)
                self._matrix = None
            self._vectors.update(vectors)

    def search(self, query: str, limit: int = 8) -> list[Hit]:
        """Best first. With no embedder, a text that shares no word with the query is left out."""
        with self._lock:
            if not self._slots or not query.strip():
                return []
            by_slot = self._lexical.scores(query, len(self._slots) + len(self._free))
            scores = [by_slot[slot] for slot in self._slots.values()]
            if self._embedder:
                scores = self._fused(self._embedder, query, scores)
            keys = list(self._slots)
        best = heapq.nlargest(limit, range(len(keys)), key=scores.__getitem__)
        return [Hit(keys[at], scores[at]) for at in best if self._embedder or scores[at] > 0]

    def _fused(self, embedder: Embedder, query: str, lexical: list[float]) -> list[float]:
        import numpy

        from oxios.agent.retrieval._rerank import Reranker, standard

        if self._matrix is None:
            self._matrix = numpy.array([self._vectors[key] for key in self._slots], numpy.float32)
        wanted, shared = (
            numpy.array(embedder.embed([query])[0], numpy.float32),
            numpy.array(lexical),
        )
        share = _MEANING if (reads := embedder.reads(query)) else 1 - _MEANING
        scores = share * standard(self._matrix @ wanted) + (1 - share) * standard(shared)
        if reads and embedder.tokens:
            self._reranker = self._reranker or Reranker(embedder, embedder.tokens, _RERANKED)
            best, keys = numpy.sort(numpy.argsort(-scores)[:_RERANKED]), list(self._slots)
            texts = [self._texts[keys[at]] for at in best]
            closer = self._reranker.scores(query, wanted, texts, self._matrix[best], shared[best])
            # They stay ahead of the rest.
            scores[best] = closer - closer.min() + scores[best].min()
        return list(scores)
