"""A closer look at the best matches: word by word, and token by token.

One vector for a whole text blurs its details, and a request seldom uses a description's own words.
Each signal here errs in its own way, so their sum is better than any one. Their weights were chosen
as docs/performance.md describes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy

from oxios.agent.retrieval._embedder import Embedder
from oxios.agent.retrieval._words import content_words

_MEANING, _SHARED_WORDS, _TOKENS, _NEAR_WORDS, _TOPIC = 0.5, 0.2, 1.0, 0.6, 0.4
# What a text gains from good matches that are like it, and how evenly those count.
_NEIGHBOURS, _TEMPERATURE = 0.4, 1.5
_MAX_WORDS, _CACHED_WORDS = 128, 16_384


def standard(scores: Any) -> Any:
    """Unlike ranks, standard scores keep how far ahead a match is."""
    # Rounding must not make a difference out of equal scores.
    spread = scores.std()
    return (scores - scores.mean()) / spread if spread > 1e-6 else scores * 0


def _unit(vectors: Any) -> Any:
    return vectors / numpy.maximum(numpy.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


class _Parts:
    """The words or tokens of several texts, end to end, with a vector for each."""

    def __init__(self, texts: Sequence[tuple[Sequence[Hashable], Any]]) -> None:
        self._texts = len(texts)
        self._counts = Counter(part for parts, _ in texts for part in set(parts))
        self.vectors = numpy.concatenate([vectors for _, vectors in texts])
        self.starts = numpy.cumsum([0, *(len(parts) for parts, _ in texts[:-1])])
        self.weights = self.rarity(part for parts, _ in texts for part in parts)

    def rarity(self, parts: Iterable[Hashable]) -> Any:
        counts = numpy.array([self._counts[part] for part in parts])
        return numpy.log((self._texts + 1) / (counts + 1)) + 1e-3

    def mean(self, values: Any) -> Any:
        """For each text, with rare parts counting most."""
        totals = numpy.add.reduceat(values * self.weights, self.starts, axis=-1)
        return totals / numpy.add.reduceat(self.weights, self.starts)


class Reranker:
    def __init__(
        self, embedder: Embedder, tokens: Callable[[str], tuple[Sequence[int], Any]], most: int
    ) -> None:
        self._read_tokens = tokens
        self._word = lru_cache(_CACHED_WORDS)(lambda word: embedder.embed([word])[0])
        self._text_tokens = lru_cache(2 * most)(self._tokens)
        self._prepared = lru_cache(1)(self._prepare)

    def scores(
        self, query: str, wanted: Any, texts: Sequence[str], vectors: Any, shared: Any
    ) -> Any:
        """`wanted` and `vectors` are of whole texts, and `shared` is each text's lexical score."""
        tokens, words, topics = self._prepared(tuple(texts))
        asked, asked_vectors = self._words(query)
        # How much of the text the query covers, and how near each word of the query comes to one.
        covered = tokens.mean((self._tokens(query)[1] @ tokens.vectors.T).max(axis=0))
        nearest = numpy.maximum.reduceat(asked_vectors @ words.vectors.T, words.starts, axis=1)
        own = standard(
            _MEANING * standard(vectors @ wanted)
            + _SHARED_WORDS * standard(shared)
            + _TOKENS * standard(covered)
            + _NEAR_WORDS * standard(words.rarity(asked) @ nearest)
            + _TOPIC * standard(topics @ wanted)
        )
        likeness = numpy.maximum(vectors @ vectors.T, 0) ** 2
        # A text counts for itself as much as for its nearest neighbour.
        numpy.fill_diagonal(likeness, 0)
        numpy.fill_diagonal(likeness, likeness.max(axis=1))
        return own + _NEIGHBOURS * standard(numpy.exp(own / _TEMPERATURE) @ likeness)

    def _prepare(self, texts: tuple[str, ...]) -> tuple[_Parts, _Parts, Any]:
        words = _Parts([self._words(text) for text in texts])
        # What all words have in common says nothing of a topic.
        distinct = _unit(words.vectors - words.vectors.mean(axis=0))
        topics = _unit(words.mean(distinct.T).T)
        return _Parts([self._text_tokens(text) for text in texts]), words, topics

    def _tokens(self, text: str) -> tuple[Sequence[int], Any]:
        ids, vectors = self._read_tokens(text)
        return ids, _unit(numpy.asarray(vectors, numpy.float32))

    def _words(self, text: str) -> tuple[list[str], Any]:
        words = content_words(text)[:_MAX_WORDS] or [text]
        return words, numpy.array([self._word(word) for word in words], numpy.float32)
