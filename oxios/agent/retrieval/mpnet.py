"""all-mpnet-base-v2 (Song and others, 2020), in NumPy. Its libraries load only with it.

It only looks closer at MiniLM's matches, so no vector of its own is ever stored.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from oxios.agent.retrieval._loading import loading
from oxios.agent.retrieval._words import spaced

REPOSITORY = "sentence-transformers/all-mpnet-base-v2"
REVISION = "e8c3b32edf5434bc2275fc9bab85f82640a19130"
_LAYERS, _HEADS, _MAX_TOKENS = 12, 12, 256


@cache
def load() -> Callable[[str], tuple[Sequence[int], Any]]:
    """A function that gives a text's tokens, and a vector for each."""
    with loading("MPNet", REPOSITORY, "use minilm, which is smaller"):
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer, Truncation

        words, file = (
            hf_hub_download(REPOSITORY, name, revision=REVISION)
            for name in ("tokenizer.json", "model.safetensors")
        )
        tokenizer, weights = Tokenizer.from_file(words).compile(), load_file(file)

    def tokens(text: str) -> tuple[Sequence[int], Any]:
        ids = tokenizer.encode(spaced(text), padding=None, truncation=Truncation(_MAX_TOKENS)).ids
        return ids, _encode(weights, list(ids))

    return tokens


def _encode(weights: Mapping[str, Any], ids: list[int]) -> Any:
    import numpy

    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normal(x: Any, name: str) -> Any:
        x = (x - x.mean(-1, keepdims=True)) / numpy.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    count = len(ids)
    # Distances fall in 16 buckets each way: eight exact ones, then ever wider ones up to 128.
    ahead = numpy.arange(count)[None] - numpy.arange(count)[:, None]
    far = numpy.minimum(15, 2 + 2 * numpy.log2(numpy.maximum(abs(ahead), 8))).astype(int)
    buckets = 16 * (ahead > 0) + numpy.where(abs(ahead) < 8, abs(ahead), far)
    bias = weights["encoder.relative_attention_bias.weight"][buckets].transpose(2, 0, 1)
    # Positions start after the padding token's.
    places = weights["embeddings.position_embeddings.weight"][2 : count + 2]
    x = normal(weights["embeddings.word_embeddings.weight"][ids] + places, "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(_LAYERS)):
        queries, keys, values = (
            linear(x, f"{layer}.attention.attn.{part}").reshape(count, _HEADS, -1).swapaxes(0, 1)
            for part in "qkv"
        )
        scores = queries @ keys.swapaxes(1, 2) / queries.shape[-1] ** 0.5 + bias
        shares = numpy.exp(scores - scores.max(-1, keepdims=True))
        mixed = (shares / shares.sum(-1, keepdims=True) @ values).swapaxes(0, 1).reshape(count, -1)
        x = normal(x + linear(mixed, f"{layer}.attention.attn.o"), f"{layer}.attention")
        wide = linear(x, f"{layer}.intermediate.dense")
        # GELU, in its usual approximation.
        wide *= 0.5 + 0.5 * numpy.tanh(0.7978846 * wide * (1 + 0.044715 * wide * wide))
        x = normal(x + linear(wide, f"{layer}.output.dense"), f"{layer}.output")
    return x
