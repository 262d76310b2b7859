"""An API key is a token's text, or `e2b_` and that text in hexadecimal, which older SDKs need."""

from __future__ import annotations

from oxios._shared.token import PREFIX, Token
from oxios.errors import InvalidToken

_HEX = "e2b_"


def as_hex(token: Token) -> str:
    return _HEX + token.reveal().encode().hex()


def token_of(key: str) -> Token:
    try:
        text = bytes.fromhex(key.removeprefix(_HEX)).decode() if key.startswith(_HEX) else key
    except ValueError:
        text = ""
    if not text.startswith(PREFIX):
        raise InvalidToken(
            "the API key is not an oxios token",
            remedy="set E2B_API_KEY to the output of: oxios token mint",
        )
    return Token(text)
