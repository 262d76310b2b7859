"""Routes for a WebMock that serve a tiny model in MiniLM's place, as Hugging Face's hub would."""

import hashlib
import json
import struct

from oxios.agent.retrieval import minilm

# Each has an axis of its own, which synonyms share.
WORDS = {"[UNK]": 0, "car": 1, "automobile": 1, "tea": 2}


def _message(*fields):
    """Protobuf, from pairs of a field's number, which is below 16, and its value."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += bytes([number << 3]) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += bytes([number << 3 | 2]) + _varint(len(data)) + data
    return encoded


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _onnx():
    """One node, which looks up each token's row in a table. The numbers are from onnx.proto."""
    floats, integers, width = 1, 7, minilm.DIMENSIONS

    def tensor(name, kind):
        return _message((1, name), (2, _message((1, _message((1, kind))))))

    cells = [axis == at for axis in WORDS.values() for at in range(width)]
    data = struct.pack(f"<{len(cells)}f", *cells)
    table = _message((1, len(WORDS)), (1, width), (2, floats), (8, "table"), (9, data))
    node = _message((1, "table"), (1, "input_ids"), (2, "rows"), (4, "Gather"))
    names = ("input_ids", "attention_mask", "token_type_ids")
    inputs = [(11, tensor(name, integers)) for name in names]
    graph = _message((1, node), (2, "tiny"), (5, table), *inputs, (12, tensor("rows", floats)))
    return _message((1, 8), (7, graph), (8, _message((2, 13))))


def _tokenizer():
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    model = {"type": "WordPiece", "vocab": vocabulary, "unk_token": "[UNK]"}
    model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    parts = dict.fromkeys(("normalizer", "post_processor", "decoder", "truncation", "padding"))
    parts |= {"pre_tokenizer": {"type": "BertPreTokenizer"}, "model": model}
    return json.dumps({"version": "1.0", "added_tokens": [], **parts}).encode()


def _file(data):
    headers = {"X-Repo-Commit": minilm.REVISION, "ETag": hashlib.sha256(data).hexdigest()}
    return lambda handler: handler.reply(data, headers)


ROUTES = {
    f"/{minilm.REPOSITORY}/resolve/{minilm.REVISION}/{name}": _file(data)
    for name, data in zip(minilm.FILES, (_tokenizer(), _onnx()), strict=True)
}
