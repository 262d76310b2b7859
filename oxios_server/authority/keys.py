"""Root keys, and the owner's credential.

A token's identifier is `1:KEY:NONCE`: the token format's version, the root key's name, and a
random part. A rotation makes a new key current and gives every older one an end. The file is the
only truth, so each kernel of a home looks at it before it trusts a key.
"""

from __future__ import annotations

import json
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from oxios._macaroon import Macaroon
from oxios._token import Token, write_caveat
from oxios.errors import InvalidToken, PermissionDenied, TokenExpired, Unavailable
from oxios.v1.grant_pb2 import Origin, Restriction
from oxios_server.home import Home, read_private, write_private


def key_of(token: Token) -> str:
    """The name of the key that a token claims."""
    version, _, rest = token._macaroon.identifier.partition(b":")
    return rest.partition(b":")[0].decode(errors="replace") if version == b"1" else ""


@dataclass(frozen=True, repr=False)
class Ring:
    current: str
    secrets: Mapping[str, bytes]
    # Of every older key. A name stays after its secret is erased, for the sake of the error.
    ends: Mapping[str, float]

    def turned(self, now: float, grace: float) -> Ring:
        name, old = os.urandom(8).hex(), {*self.secrets, *self.ends}
        ends = {key: min(self.ends.get(key, math.inf), now + grace) for key in old}
        kept = {key: secret for key, secret in self.secrets.items() if ends[key] > now}
        return Ring(name, {**kept, name: os.urandom(32)}, ends)

    def encode(self) -> bytes:
        keys = {name: secret.hex() for name, secret in self.secrets.items()}
        # Version 2 adds `ends`, which a reader of version 1 must not pass over.
        stored = {"version": 2, "current": self.current, "keys": keys, "ends": self.ends}
        return json.dumps(stored).encode()


class Keys:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.path = home.path / "keys.json"
        self._file = os.fsencode(self.path)
        # Told of a rotation before it takes effect, and may refuse it by raising.
        self.publish: Callable[[Ring, Ring], object] = lambda old, new: None
        self._lock = threading.Lock()
        self._seen: tuple[int, ...] = ()
        self._ring = Ring("", {}, {})
        with home.locked():
            if not self.path.exists():
                write_private(self.path, self._ring.turned(0, 0).encode())
        self.refresh()

    def refresh(self) -> None:
        """Reads the file again if it has been replaced."""
        with self._lock:
            try:
                status = os.stat(self._file)
                seen = (status.st_ino, status.st_ctime_ns, status.st_size)
                if seen != self._seen:
                    self._ring, self._seen = self._read(read_private(self.path)), seen
            except OSError as error:
                raise Unavailable(f"{self.path} cannot be read: {error.strerror}") from None

    @property
    def ring(self) -> Ring:
        self.refresh()
        return self._ring

    def end_of(self, key: str) -> float:
        """When the key's tokens end, as of the last `refresh`."""
        ring = self._ring
        end = ring.ends.get(key, math.inf)
        # Once its secret is erased, setting the clock back does not revive a key.
        return 0 if key in ring.ends and key not in ring.secrets else end

    def check(self, key: str) -> None:
        """Raises TokenExpired if the key has been rotated out."""
        self.refresh()
        if self.end_of(key) <= time.time():
            ended = datetime.fromtimestamp(self._ring.ends[key], UTC)
            raise TokenExpired(
                f"the token ended at {ended:%Y-%m-%d %H:%M:%S} UTC, because its key was rotated",
                remedy="mint a new token",
            )

    def issue(self, link: Restriction, key: str | None = None) -> Token:
        """A new token under `key`, or else under the current one."""
        self.refresh()
        identifier = f"1:{key or self._ring.current}:{os.urandom(12).hex()}".encode()
        return self.sign(identifier, (write_caveat(link),))

    def sign(self, identifier: bytes, caveats: tuple[bytes, ...]) -> Token:
        """The token with these parts, under the key that they name: it ends when that key does."""
        secret = self._secret(key_of(Token._wrap(Macaroon(identifier, caveats, bytes(32)))))
        macaroon = Macaroon.issue(secret, identifier)
        for caveat in caveats:
            macaroon = macaroon.add(caveat)
        return Token._wrap(macaroon)

    def verify(self, token: Token) -> None:
        if not token._macaroon.signed_by(self._secret(key_of(token))):
            raise InvalidToken("the token's signature is wrong")

    def rotate(self, asker: str, grace: float) -> str:
        """Returns the new key's name once it is on disk. `asker` is the key of who asks."""
        with self._home.locked():
            self.refresh()
            # Or whoever stole an old key could use its grace to get under a new one.
            if asker != self._ring.current:
                raise PermissionDenied(
                    "this credential is from before the last rotation, so it cannot rotate",
                    remedy="use the one that is now in the home's owner.token",
                )
            ring = self._ring.turned(time.time(), grace)
            self.publish(self._ring, ring)
            write_private(self.path, ring.encode())
        self.refresh()
        return ring.current

    def adopt(self, previous: str, encoded: bytes) -> None:
        """Takes up a rotation that another node made from the key `previous`."""
        with self._home.locked():
            if self.ring.current == previous:
                write_private(self.path, self._read(encoded).encode())
        self.owner()

    def owner(self) -> Token:
        """Removing the file makes a new credential; revoke the old one first."""
        path = self._home.path / "owner.token"
        with self._home.locked():
            self.refresh()
            if path.exists():
                token = Token(read_private(path).decode(errors="replace"))
                # Reissued here, so that a crash in the middle of a rotation locks nobody out,
                # nor a keys.json that was copied from another node.
                if token._macaroon.signed_by(self._ring.secrets[self._ring.current]):
                    return token
            token = self.issue(Restriction(label="owner", origin=Origin(owner=True)))
            write_private(path, f"{token.reveal()}\n".encode())
        return token

    def _secret(self, key: str) -> bytes:
        self.check(key)
        if (secret := self._ring.secrets.get(key)) is None:
            raise InvalidToken("the token was not issued by this kernel's home")
        return secret

    def _read(self, data: bytes) -> Ring:
        try:
            stored = json.loads(data)
            if stored["version"] not in (1, 2):
                raise Unavailable(f"{self.path} has a newer format", remedy="upgrade oxios")
            secrets = {name: bytes.fromhex(key) for name, key in stored["keys"].items()}
            ends = {name: float(end) for name, end in stored.get("ends", {}).items()}
            ring = Ring(stored["current"], secrets, ends)
            sound = all(0 <= end < 1e11 for end in ends.values()) and ring.current not in ends
            if len(secrets[ring.current]) < 32 or not sound:
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Unavailable(
                f"{self.path} is damaged", remedy="restore it from a backup"
            ) from None
        return ring
