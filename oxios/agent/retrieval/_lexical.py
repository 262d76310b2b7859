"""TF-IDF over an inverted index, in SMART's lnc.ltc weighting.

Rarity weighs on the query's side only, so adding or removing a text touches no other.
"""

from __future__ import annotations

import math
from collections import Counter

from oxios.agent.retrieval._words import terms


def _frequencies(text: str) -> dict[str, float]:
    return {term: 1 + math.log(count) for term, count in Counter(terms(text)).items()}


def _unit(weights: dict[str, float]) -> dict[str, float]:
    length = math.hypot(*weights.values())
    return {term: weight / length for term, weight in weights.items()}


class Lexical:
    """Texts are known by slot: a small number that the caller reuses."""

    def __init__(self) -> None:
        self._postings: dict[str, dict[int, float]] = {}
        self._count = 0

    def add(self, slot: int, text: str) -> None:
        self._count += 1
        for term, weight in _unit(_frequencies(text)).items():
            self._postings.setdefault(term, {})[slot] = weight

    def remove(self, slot: int, text: str) -> None:
        self._count -= 1
        for term in set(terms(text)):
            del self._postings[term][slot]
            if not self._postings[term]:
                del self._postings[term]

    def scores(self, query: str, slots: int) -> list[float]:
        """Each slot's cosine with the query."""
        weights = {
            term: weight * math.log((self._count + 1) / len(self._postings[term]))
            for term, weight in _frequencies(query).items()
            if term in self._postings
        }
        scores = [0.0] * slots
        for term, wanted in _unit(weights).items():
            for slot, weight in self._postings[term].items():
                scores[slot] += wanted * weight
        return scores
