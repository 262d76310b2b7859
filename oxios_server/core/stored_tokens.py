"""Authority that is kept for later, without keeping a token.

What is stored is a token's identifier and caveats, which only the root key turns back into a token.
Its seal is a hash of the signature: it cannot be presented, and whoever can write to the store
still cannot make one up, or take a caveat off one.
"""

from __future__ import annotations

import hashlib
import hmac
import json

from oxios._shared.token import Token
from oxios.errors import InvalidToken
from oxios_server.core.caller import Authenticator, Caller
from oxios_server.core.keys import Keys


class StoredTokens:
    def __init__(self, keys: Keys, authenticator: Authenticator) -> None:
        self._keys = keys
        self._authenticator = authenticator

    def token_of(self, caller: Caller) -> Token:
        """Raises InvalidToken under an alias, whose authority is no single token's."""
        caveats = tuple(link.restriction.encode() for link in caller.links)
        token = self._keys.sign(caller.identifier, caveats)
        return token if caller.grant.certificates is None else self._authenticator.keep(caller)

    def caller_of(self, token: Token) -> Caller:
        return self._authenticator.caller(token.reveal())

    def end_of(self, key: str) -> float:
        return self._keys.end_of(key)

    def write(self, token: Token) -> str:
        macaroon = token._macaroon
        if self.caller_of(token).kept:
            # Another kernel, or this one after a restart, must be able to read it.
            token = self._keys.sign(macaroon.identifier, macaroon.caveats)
        return json.dumps(
            {
                "version": 1,
                "identifier": macaroon.identifier.decode(),
                "caveats": [caveat.decode() for caveat in macaroon.caveats],
                "seal": _seal(token),
            }
        )

    def read(self, text: str) -> Token:
        """Raises InvalidToken: TokenExpired if its key has been rotated out."""
        try:
            stored = json.loads(text)
            caveats = tuple(caveat.encode() for caveat in stored["caveats"])
            token = self._keys.sign(stored["identifier"].encode(), caveats)
            if stored["version"] == 1 and hmac.compare_digest(stored["seal"], _seal(token)):
                return self.token_of(self.caller_of(token))
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise InvalidToken("the stored authority is not as the kernel wrote it")


def _seal(token: Token) -> str:
    return hashlib.sha256(b"oxios deed\0" + token._macaroon.signature).hexdigest()
