"""An API key is a token's text, or `e2b_` and that text in hexadecimal, which older SDKs need."""

from __future__ import annotations

from oxios._shared.token import HEX_PREFIX, PREFIX, Token
from oxios.errors import InvalidToken


def as_hex(token: Token) -> str:
    return HEX_PREFIX + token.reveal().encode().hex()


def token_of(key: str) -> Token:
    try:
        digits = key.removeprefix(HEX_PREFIX)
        text = key if digits == key else bytes.fromhex(digits).decode()
    except ValueError:
        text = ""
    if not text.startswith(PREFIX):
        raise InvalidToken(
            "the API key is not an oxios token",
            remedy="set E2B_API_KEY to the output of: oxios token mint",
        )
    return Token(text)
