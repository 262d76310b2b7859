"""The pictures that every provider of models takes."""

import re

# Anthropic's limits are the lowest: 5 MB in base64, and this side once a request has many images.
MAX_BYTES = 3_750_000
MAX_SIDE = 2000
_STARTS = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def type_of(data: bytes) -> str:
    """By its first bytes, since a name can mislead. Empty if it is none of them."""
    return next((kind for kind, start in _STARTS.items() if re.match(start, data, re.DOTALL)), "")
