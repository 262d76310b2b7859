"""all-MiniLM-L6-v2, quantized to 8 bits, on ONNX Runtime. Its libraries load only with it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from oxios._shared.extras import how_to_install
from oxios.agent.retrieval._embedder import Embedder
from oxios.agent.retrieval._words import spaced
from oxios.errors import InvalidRequest, Unavailable

NAME, DIMENSIONS = "all-MiniLM-L6-v2-int8", 384
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_MAX_TOKENS = 256


def load_embedder(name: str | None = None) -> Embedder | None:
    """`minilm`, a folder with that model's files, or `lexical`, which is no model at all.

    The default is OXIOS_EMBEDDER, and then `lexical`: nothing is downloaded unasked.
    """
    folder = chosen_folder(name)
    return None if folder is None else load(folder)


def chosen_folder(name: str | None = None) -> str | None:
    """None for no model, and empty for the hub's copy."""
    name = name or os.environ.get("OXIOS_EMBEDDER") or "lexical"
    if name not in ("lexical", "minilm") and "/" not in name:
        raise InvalidRequest(f"unknown embedder {name!r}: use lexical, minilm or a folder's path")
    return {"lexical": None, "minilm": ""}.get(name, name)


def download() -> list[str]:
    """The paths of FILES in the hub's cache."""
    with _loading(REPOSITORY):
        from huggingface_hub import hf_hub_download

        return [hf_hub_download(REPOSITORY, name, revision=REVISION) for name in FILES]


@contextmanager
def _loading(source: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InvalidRequest(
            f"the MiniLM embedder needs {error.name}", remedy=how_to_install("embeddings")
        ) from None
    except Exception as error:  # These libraries raise plain Exception.
        cause = str(error).partition("\n")[0]
        raise Unavailable(
            f"cannot load MiniLM from {source}: {cause}",
            remedy=f"name a folder that holds {' and '.join(FILES)}",
        ) from None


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

    def vector(text: str) -> Any:
        encoded = tokenizer.encode(text, padding=None, truncation=Truncation(_MAX_TOKENS))
        ids = numpy.array([encoded.ids], numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)

    def embed(texts: Sequence[str]) -> list[Any]:
        # One at a time: in a quantized batch, a text's vector depends on its neighbours.
        return [vector(spaced(text)) for text in texts]

    def reads(text: str) -> bool:
        """Its vocabulary is English, so other languages fall apart into pieces."""
        pieces = tokenizer.tokenize(text, add_special_tokens=False, padding=None)
        return 3 * sum(piece.startswith("##") or piece == "[UNK]" for piece in pieces) < len(pieces)

    return Embedder(NAME, embed, reads)
