"""Text from guests, models and holders, made fit for people to read."""

from __future__ import annotations

from oxios._shared.token import redact


def safe(text: str) -> str:
    """One line, with no token and nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in redact(text))


def clipped(value: object, most: int) -> str:
    """A stranger's JSON value as text that protobuf can carry, or nothing if it is no text."""
    return value[:most].encode(errors="replace").decode() if isinstance(value, str) else ""
