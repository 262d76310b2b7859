"""Root keys, and the owner's credential.

A token's identifier is `1:KEY:NONCE`: the token format's version, the root key's name, and a
random part. A rotation makes a new key current and gives every older one an end. The file is the
only truth, so each kernel of a home looks at it before it trusts a key.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from oxios._shared.macaroon import Macaroon
from oxios._shared.token import Token, read_caveat, write_caveat
from oxios.errors import InvalidToken, OxiosError, PermissionDenied, TokenExpired, Unavailable
from oxios.v1.grant_pb2 import Origin, Restriction
from oxios_server.core.home import Home, StateLost, has_room, read_private
from oxios_server.core.key_ring import NO_KEYS, Ring
from oxios_server.core.store import watermark

KEYS, OWNER = "keys.json", "owner.token"
# A home that has any of these has had keys.
_SIGNS_OF_USE = (OWNER, "state.db", "database.json")


class _OtherKeys(StateLost):
    """The file is sound, and is another home's or an older copy."""

    def __init__(self, path: object, ring: Ring) -> None:
        super().__init__(f"{path} is another home's, or a copy from before a rotation")
        self.ring = ring


def key_of(token: Token) -> str:
    """The name of the key that a token claims."""
    return key_named_by(token._macaroon.identifier)


def key_named_by(identifier: bytes) -> str:
    version, _, rest = identifier.partition(b":")
    return rest.partition(b":")[0].decode(errors="replace") if version == b"1" else ""


def _signed(secret: bytes, identifier: bytes, caveats: tuple[bytes, ...]) -> Token:
    macaroon = Macaroon.issue(secret, identifier)
    for caveat in caveats:
        macaroon = macaroon.add(caveat)
    return Token._wrap(macaroon)


def _identifier(key: str) -> bytes:
    return f"1:{key}:{os.urandom(12).hex()}".encode()


def write_credential(home: Home, ring: Ring) -> Token:
    """A new one for the owner. Call it with the home locked."""
    link = write_caveat(Restriction(label="owner", origin=Origin(owner=True)))
    token = _signed(ring.secrets[ring.current], _identifier(ring.current), (link,))
    home.write(OWNER, f"{token.reveal()}\n".encode())
    return token


class Keys:
    def __init__(self, home: Home, *, pinned: bool = False) -> None:
        """If `pinned`, only keys that go on from the home's watermark will do."""
        self._home, self._pinned = home, pinned
        self.path = home.path / KEYS
        self._file = os.fsencode(self.path)
        # Told of a rotation before it takes effect, and may refuse it by raising.
        self.publish: Callable[[Ring, Ring], object] = lambda old, new: None
        self._lock = threading.Lock()
        self._seen: tuple[int, ...] = ()
        self._ring = NO_KEYS
        with home.locked():
            if not os.path.lexists(self.path) and self._is_new():
                ring = NO_KEYS.turned(0, 0)
                # First: keys with no watermark mean that there should be a store.
                watermark.write(home, watermark.Watermark(ring.current))
                home.write(KEYS, ring.encode())
            self.refresh()
            if pinned:
                # A crash may have come between a rotation and its note.
                watermark.note_key(home, self._ring.current)

    def _is_new(self) -> bool:
        mark = watermark.read(self._home)
        used = any((self._home.path / name).exists() for name in _SIGNS_OF_USE)
        return not (used or (mark and mark.store))

    def refresh(self) -> None:
        """Reads the file again if it has been replaced. If that fails, the ring stays as it was."""
        with self._lock:
            try:
                status = os.stat(self._file)
                seen = (status.st_ino, status.st_ctime_ns, status.st_size)
                if seen != self._seen:
                    self._ring, self._seen = self._read(), seen
            except (FileNotFoundError, IsADirectoryError):
                raise StateLost(f"{self.path} is missing, so no token can be checked") from None
            except OSError as error:
                raise Unavailable(f"{self.path} cannot be read: {error.strerror}") from None

    def _read(self) -> Ring:
        # The watermark first, since it is written second.
        mark = watermark.read(self._home) if self._pinned else None
        ring = Ring.decode(read_private(self.path), self.path)
        if mark and not mark.joined and mark.key not in ring.names:
            raise _OtherKeys(self.path, ring)
        return ring

    @property
    def ring(self) -> Ring:
        self.refresh()
        return self._ring

    def end_of(self, key: str) -> float:
        """When the key's tokens end, as of the last `refresh`. One that is unknown has ended."""
        # What was stored before keys had ends names none.
        return self._ring.end_of(key) if key else math.inf

    def check(self, key: str) -> None:
        """Raises InvalidToken unless the key is in force: TokenExpired if it was rotated out."""
        try:
            self.refresh()
        except _OtherKeys as error:
            if key in error.ring.secrets:
                raise
            raise InvalidToken(
                f"the token's key is gone: {error.message}", remedy=error.remedy
            ) from None
        ring = self._ring
        if ring.end_of(key) > time.time():
            return
        if key not in ring.ends:
            raise InvalidToken("the token was not issued by this kernel's home")
        ended = datetime.fromtimestamp(ring.ends[key], UTC)
        raise TokenExpired(
            f"the token ended at {ended:%Y-%m-%d %H:%M:%S} UTC, because its key was rotated",
            remedy="mint a new token",
        )

    def issue(self, link: Restriction, key: str | None = None) -> Token:
        """A new token under `key`, or else under the current one."""
        return self.sign(_identifier(key or self.ring.current), (write_caveat(link),))

    def sign(self, identifier: bytes, caveats: tuple[bytes, ...]) -> Token:
        """The token with these parts, under the key that they name: it ends when that key does."""
        return _signed(self._secret(key_named_by(identifier)), identifier, caveats)

    def verify(self, token: Token) -> None:
        if not token._macaroon.signed_by(self._secret(key_of(token))):
            raise InvalidToken("the token's signature is wrong")

    def rotate(self, asker: str, grace: float) -> str:
        """Returns the new key's name once it and a new credential are on disk, or changes nothing.

        `asker` is the key of who asks.
        """
        with self._home.locked():
            old = self.ring
            # Or whoever stole an old key could use its grace to get under a new one.
            if asker != old.current:
                raise PermissionDenied(
                    "this credential is from before the last rotation, so it cannot rotate",
                    remedy="use the one that is now in the home's owner.token",
                )
            ring, path = old.turned(time.time(), grace), self._home.path / OWNER
            try:
                earlier = path.read_bytes() if path.exists() else None
                # First, since it can be undone. After a crash, `owner` replaces it.
                write_credential(self._home, ring)
            except OSError as error:
                raise _unusable_credential(path, f"cannot be replaced: {error.strerror}") from None
            try:
                self.publish(old, ring)
                self._put(ring)
            except (OxiosError, OSError):
                with suppress(OxiosError, OSError):
                    path.unlink() if earlier is None else self._home.write(OWNER, earlier)
                raise
            if has_room(self._home.path):
                self._home.fill_reserve()
        return ring.current

    def adopt(self, previous: str, encoded: bytes) -> None:
        """Takes up a rotation that another node made from the key `previous`."""
        with self._home.locked():
            if self.ring.current == previous:
                ring = Ring.decode(encoded, "the database's next root key")
                self._put(ring)
                with suppress(OSError):
                    write_credential(self._home, ring)

    def _put(self, ring: Ring) -> None:
        self._home.write(KEYS, ring.encode())
        watermark.note_key(self._home, ring.current)
        self.refresh()

    def owner(self) -> Token:
        """Removing the file makes a new credential; revoke the old one first."""
        path = self._home.path / OWNER
        with self._home.locked():
            ring = self.ring
            try:
                token = Token(read_private(path).decode(errors="replace"))
            except FileNotFoundError:
                return write_credential(self._home, ring)
            except (InvalidToken, OSError) as error:
                cause = error.strerror if isinstance(error, OSError) else error.message
                raise _unusable_credential(path, f"is damaged ({cause})") from None
            # Reissued here, so that a crash in the middle of a rotation locks nobody out, nor a
            # keys.json that was copied from another node.
            if not token._macaroon.signed_by(ring.secrets[ring.current]):
                return write_credential(self._home, ring)
        first, *narrowed = token._macaroon.caveats
        if narrowed or not read_caveat(first).origin.owner:
            raise _unusable_credential(path, "holds a token that is not the owner's credential")
        return token

    def _secret(self, key: str) -> bytes:
        self.check(key)
        if (secret := self._ring.secrets.get(key)) is None:
            raise InvalidToken("the token was not issued by this kernel's home")
        return secret


def _unusable_credential(path: object, fault: str) -> StateLost:
    return StateLost(
        f"{path} {fault}",
        remedy="delete it, and a new credential is made; or, if the old one may have leaked, end"
        " every token with: oxios key rotate --grace 0",
    )
