"""all-MiniLM-L6-v2, quantized to 8 bits, on ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

from oxios.agent.retrieval._embedder import Embedder
from oxios.agent.retrieval._words import spaced
from oxios.errors import Unavailable

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_MAX_TOKENS = 256


@cache
def minilm(folder: str | None) -> Embedder:
    options = onnxruntime.SessionOptions()
    # For texts this short, more threads spend longer waiting than working.
    options.intra_op_num_threads = 1
    try:
        words, weights = (
            os.path.join(folder, name)
            if folder
            else hf_hub_download(_REPOSITORY, name, revision=_REVISION)
            for name in _FILES
        )
        tokenizer = Tokenizer.from_file(words).compile()
        session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
    except Exception as error:  # These libraries raise plain Exception.
        cause = str(error).partition("\n")[0]
        raise Unavailable(
            f"cannot load MiniLM from {folder or _REPOSITORY}: {cause}",
            remedy=f"name a folder that holds {' and '.join(_FILES)}",
        ) from None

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

    return Embedder("all-MiniLM-L6-v2-int8", embed, reads)
