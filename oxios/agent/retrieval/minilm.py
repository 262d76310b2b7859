"""all-MiniLM-L6-v2, quantized to 8 bits, on ONNX Runtime. Its libraries load only with it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from oxios.agent.retrieval import mpnet
from oxios.agent.retrieval._embedder import Embedder
from oxios.agent.retrieval._loading import loading
from oxios.agent.retrieval._words import spaced
from oxios.errors import InvalidRequest

NAME, DIMENSIONS = "all-MiniLM-L6-v2-int8", 384
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_MAX_TOKENS = 256
_loading = partial(loading, "MiniLM", remedy=f"name a folder that holds {' and '.join(FILES)}")


def load_embedder(name: str | None = None) -> Embedder | None:
    """`minilm`, a folder with that model's files, `mpnet`, or `lexical`, which is no model at all.

    The default is OXIOS_EMBEDDER, and then `lexical`: nothing is downloaded unasked.
    """
    folder = chosen_folder(name)
    if folder is None:
        return None
    return replace(load(folder), tokens=mpnet.load()) if _chosen(name) == "mpnet" else load(folder)


def _chosen(name: str | None) -> str:
    return name or os.environ.get("OXIOS_EMBEDDER") or "lexical"


def chosen_folder(name: str | None = None) -> str | None:
    """None for no model, and empty for the hub's copy."""
    name, known = _chosen(name), {"lexical": None, "minilm": "", "mpnet": ""}
    if name not in known and "/" not in name:
        raise InvalidRequest(
            f"unknown embedder {name!r}: use {', '.join(known)} or a folder's path"
        )
    return known.get(name, name)


def download() -> list[str]:
    """The paths of FILES in the hub's cache."""
    with _loading(REPOSITORY):
        from huggingface_hub import hf_hub_download

        return [hf_hub_download(REPOSITORY, name, revision=REVISION) for name in FILES]


@cache
def load(folder: str) -> Embedder:
    with _loading(folder or REPOSITORY):
        import numpy
        import onnxruntime
        from tokenizers import Tokenizer, Truncation
    words, weights = [os.path.join(folder, name) for name in FILES] if folder else download()
    options = onnxruntime.SessionOptions()
    # For texts this short, more threads spend longer waiting than working.
    options.intra_op_num_threads = 1
    with _loading(folder or REPOSITORY):
        tokenizer = Tokenizer.from_file(words).compile()
        session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def tokens(text: str) -> tuple[Sequence[int], Any]:
        encoded = tokenizer.encode(spaced(text), padding=None, truncation=Truncation(_MAX_TOKENS))
        ids = numpy.array([encoded.ids], numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return encoded.ids, session.run(None, inputs)[0][0]

    def embed(texts: Sequence[str]) -> list[Any]:
        # One at a time: in a quantized batch, a text's vector depends on its neighbours.
        means = (tokens(text)[1].mean(axis=0) for text in texts)
        return [mean / numpy.linalg.norm(mean) for mean in means]

    def reads(text: str) -> bool:
        """Its vocabulary is English, so other languages fall apart into pieces."""
        pieces = tokenizer.tokenize(text, add_special_tokens=False, padding=None)
        return 3 * sum(piece.startswith("##") or piece == "[UNK]" for piece in pieces) < len(pieces)

    return Embedder(NAME, embed, reads, tokens)
