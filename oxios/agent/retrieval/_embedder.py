"""The embedder vtable."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oxios._shared.extras import how_to_install
from oxios.errors import InvalidRequest


@dataclass(frozen=True)
class Embedder:
    # Vectors of embedders with different names cannot be compared.
    name: str
    # One vector of unit length for each text.
    embed: Callable[[Sequence[str]], Sequence[Sequence[float]]]
    # Whether the model reads this text's language. If not, shared words count for more.
    reads: Callable[[str], bool] = lambda text: True


def load_embedder(name: str | None = None) -> Embedder | None:
    """`minilm`, a folder with that model's files, or `lexical`, which is no model at all.

    The default is OXIOS_EMBEDDER, and then `lexical`: nothing is downloaded unasked.
    """
    name = name or os.environ.get("OXIOS_EMBEDDER") or "lexical"
    if name == "lexical":
        return None
    if name != "minilm" and "/" not in name:
        raise InvalidRequest(f"unknown embedder {name!r}: use lexical, minilm or a folder's path")
    try:
        from oxios.agent.retrieval._minilm import minilm
    except ImportError as error:
        raise InvalidRequest(
            f"the MiniLM embedder needs {error.name}",
            remedy=how_to_install("embeddings"),
        ) from None
    return minilm(None if name == "minilm" else name)
