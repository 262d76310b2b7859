"""The embedder vtable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Embedder:
    # Vectors of embedders with different names cannot be compared.
    name: str
    # One vector of unit length for each text.
    embed: Callable[[Sequence[str]], Sequence[Sequence[float]]]
    # Whether the model reads this text's language. If not, shared words count for more.
    reads: Callable[[str], bool] = lambda text: True
    # A text's tokens, at least one, and a vector for each. With it, the best matches are reranked,
    # which also embeds each of their words once.
    tokens: Callable[[str], tuple[Sequence[int], Sequence[Sequence[float]]]] | None = None
