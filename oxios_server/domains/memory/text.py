"""What is done to text before it is stored."""

from __future__ import annotations

from oxios._shared.token import redact
from oxios.agent.retrieval._words import terms
from oxios.errors import InvalidRequest

LONG, SHORT = 16 << 10, 1 << 10


def storable(text: str, what: str, most: int) -> str:
    """Other tokens and models will read it, so a token in it is blanked."""
    if (size := len(text.encode())) > most:
        raise InvalidRequest(f"{what} has {size} bytes, and can have at most {most}")
    return redact(text)


def terms_of(text: str) -> list[str]:
    """Memories are stored with their terms, so changing these needs a migration."""

    return list(terms(text))
