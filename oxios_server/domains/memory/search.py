"""Ranks the memories of one space: BM25, meaning if there is an embedder, and importance.

The work is bounded whatever the space's size. The rarest words choose a shortlist, and then every
word counts in ranking it.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from oxios.agent.retrieval import Embedder
from oxios_server.domains.memory.knowledge import Knowledge
from oxios_server.domains.memory.store import Filter, Frequencies, Memory
from oxios_server.domains.memory.store.memories import SqlMemories
from oxios_server.domains.memory.text import terms_of

_ASKED_TERMS, _USED_TERMS = 256, 32
_POSTINGS = 12_000
_SHORTLIST = 128
_K1, _B = 1.2, 0.75
# The embedder's share of a score, for a query in a language that it reads.
_MEANING = 0.6


def scored(
    knowledge: Knowledge,
    space: str,
    query: str,
    only: Filter,
    load_embedder: Callable[[], Embedder | None] = lambda: None,
) -> list[tuple[float, Memory]]:
    store, meaning = knowledge.memories, knowledge.meaning
    terms = list(dict.fromkeys(terms_of(query)))[:_ASKED_TERMS]
    counts = store.frequencies(space, terms)
    if not counts.memories:
        return []
    rarest = sorted(counts.having, key=counts.having.__getitem__)[:_USED_TERMS]
    weights = {term: _rarity(counts, term) for term in rarest}
    numbers = _shortlist(store, space, weights, counts, only)
    close: Mapping[int, float] = {}
    share = 0.0
    if embedder := load_embedder():
        passing = store.having(space, (), only, counts.memories) if only != Filter() else None
        close = meaning.closeness(embedder, space, query, numbers, passing)
        share = _MEANING if embedder.reads(query) else 1 - _MEANING
    # The score for having every word. As shares of it, scores compare with cosines.
    whole = sum(_rarity(counts, term) for term in terms) or 1

    def score(memory: Memory) -> float:
        words = _bm25(memory, weights, counts) / whole
        fused = share * close.get(memory.number, 0) + (1 - share) * words
        return fused * (0.75 + memory.importance / 2)

    return [(score(memory), memory) for memory in store.numbered(space, {*numbers, *close})]


def _rarity(counts: Frequencies, term: str) -> float:
    having = counts.having.get(term, 0)
    return math.log(1 + (counts.memories - having + 0.5) / (having + 0.5))


def _shortlist(
    store: SqlMemories, space: str, weights: Mapping[str, float], counts: Frequencies, only: Filter
) -> set[int]:
    """`weights` has the rarest term first."""
    sums: dict[int, float] = {}
    room, cut = _POSTINGS, False
    for term, weight in weights.items():
        cut = cut or counts.having[term] > room
        if room > 0:
            numbers = store.having(space, [term], only, room)
            room -= len(numbers)
            for number in numbers:
                sums[number] = sums.get(number, 0) + weight
    # Of equals, the latest.
    best = heapq.nlargest(_SHORTLIST, zip(sums.values(), sums, strict=True))
    chosen = {number for _, number in best}
    if cut:
        # A memory with all the words is found however common each of them is.
        chosen.update(store.having(space, weights, only, _SHORTLIST))
    if cut or len(sums) > _SHORTLIST:
        # Or an important memory would drown in later ones with the same word.
        rarest = [next(iter(weights))]
        chosen.update(store.having(space, rarest, replace(only, important=True), _SHORTLIST // 2))
    return chosen


def _bm25(memory: Memory, weights: Mapping[str, float], counts: Frequencies) -> float:
    damping = _K1 * (1 - _B + _B * len(memory.terms) / (counts.length or 1))
    found = ((weight, memory.terms.count(f" {term} ")) for term, weight in weights.items())
    return sum(weight * times * (_K1 + 1) / (times + damping) for weight, times in found if times)
