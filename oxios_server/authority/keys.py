"""Root keys, and the owner's credential.

A token's identifier is `1:KEY:NONCE`: the token format's version, the root key's name, and a
random part.
"""

from __future__ import annotations

import json
import os

from oxios._macaroon import Macaroon
from oxios._token import Token, write_caveat
from oxios.errors import InvalidToken, Unavailable
from oxios.v1.grant_pb2 import Origin, Restriction
from oxios_server.home import Home, read_private, write_private


class Keys:
    def __init__(self, home: Home) -> None:
        self._home = home
        path = home.path / "keys.json"
        with home.locked():
            if not path.exists():
                name = os.urandom(4).hex()
                new = {"version": 1, "current": name, "keys": {name: os.urandom(32).hex()}}
                write_private(path, json.dumps(new).encode())
        try:
            stored = json.loads(read_private(path))
            if stored["version"] != 1:
                raise Unavailable(f"{path} has a newer format", remedy="upgrade oxios")
            self._keys = {name.encode(): bytes.fromhex(key) for name, key in stored["keys"].items()}
            self._current: bytes = stored["current"].encode()
            if len(self._keys[self._current]) < 32:
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Unavailable(f"{path} is damaged", remedy="restore it from a backup") from None

    def issue(self, link: Restriction) -> Token:
        identifier = b"1:%b:%b" % (self._current, os.urandom(12).hex().encode())
        bare = Macaroon.issue(self._keys[self._current], identifier)
        return Token._wrap(bare.add(write_caveat(link)))

    def verify(self, token: Token) -> None:
        version, _, rest = token._macaroon.identifier.partition(b":")
        key = self._keys.get(rest.partition(b":")[0]) if version == b"1" else None
        if key is None:
            raise InvalidToken("the token was not issued by this kernel's home")
        if not token._macaroon.signed_by(key):
            raise InvalidToken("the token's signature is wrong")

    def owner(self) -> Token:
        """Removing the file makes a new credential; revoke the old one first."""
        path = self._home.path / "owner.token"
        with self._home.locked():
            if not path.exists():
                token = self.issue(Restriction(label="owner", origin=Origin(owner=True)))
                write_private(path, f"{token.reveal()}\n".encode())
        return Token(read_private(path).decode(errors="replace"))
