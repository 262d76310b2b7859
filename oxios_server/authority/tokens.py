"""One caller's handle on the tokens in its reach."""

from __future__ import annotations

import re
from dataclasses import dataclass

from oxios._token import Token
from oxios.errors import InvalidRequest, InvalidToken, PermissionDenied, Unavailable
from oxios.v1.grant_pb2 import Restriction
from oxios_server.authority import minting
from oxios_server.authority.account import Account
from oxios_server.authority.caller import Authenticator
from oxios_server.authority.keys import Keys
from oxios_server.authority.peers import Peers
from oxios_server.store import KnownLink, Store


@dataclass(frozen=True)
class Revocation:
    id: str
    stopped: int
    known: bool


@dataclass(frozen=True)
class Rotation:
    key: str
    owner: Token
    stopped: int


@dataclass(frozen=True)
class Tokens:
    _account: Account
    _keys: Keys
    _authenticator: Authenticator
    _store: Store
    _peers: Peers

    def mint(self, grant: Restriction) -> Token:
        if not self._account.caller.grant.owner:
            raise PermissionDenied("only the owner's credential may mint")
        # Under the minter's own key, so that nothing made with an old key outlives its grace.
        token = self._keys.issue(minting.exact(grant), self._account.caller.key)
        self._store.remember(self._authenticator.caller(token.reveal()).links)
        self._account.record("mint", minted=token.id)
        return token

    def rotate(self, grace: float) -> Rotation:
        caller = self._account.caller
        if not caller.grant.owner:
            raise PermissionDenied("only the owner's credential may rotate the key")
        key = self._keys.rotate(caller.key, grace)
        owner = self._keys.owner()
        self._account.record("rotate", key=key, grace_seconds=grace, owner=owner.id)
        try:
            return Rotation(key, owner, self._peers.stop_revoked())
        except Unavailable:
            raise Unavailable(
                "the key is rotated, but some work under older keys has not stopped yet",
                remedy="the owner's new credential is in the home's owner.token",
            ) from None

    def key_end(self) -> float:
        return self._keys.end_of(self._account.caller.key)

    def own_links(self) -> list[KnownLink]:
        return self._store.lineage(self._account.caller.id)

    def beneath(self, after: int, limit: int) -> list[KnownLink]:
        caller = self._account.caller
        return self._store.subtree(None if caller.grant.owner else caller.id, after, limit)

    def revoke_token(self, text: str) -> Revocation:
        try:
            target = self._authenticator.caller(text)
        except InvalidToken as error:
            # Not the caller's own token, so not a failure to authenticate.
            raise InvalidRequest(f"cannot revoke that: {error.message}") from None
        self._check_reach(target.id, target.ids)
        known = bool(self._store.lineage(target.id))
        self._store.remember(target.links)
        return self._revoke(target.id, known)

    def revoke_id(self, id: str) -> Revocation:
        if not re.fullmatch("[0-9a-f]{32}", id):
            raise InvalidRequest("that is neither a token nor a link id (32 hexadecimal digits)")
        lineage = tuple(link.id for link in self._store.lineage(id))
        self._check_reach(id, lineage)
        return self._revoke(id, bool(lineage))

    def _check_reach(self, id: str, lineage: tuple[str, ...]) -> None:
        if not self._account.caller.reaches(lineage):
            raise PermissionDenied(
                f"cannot revoke {id}: it is not known to be derived from this token",
                remedy="give the token itself, or use the owner's credential",
            )

    def _revoke(self, id: str, known: bool) -> Revocation:
        self._store.revoke(id, self._account.body("revoke", revoked=id))
        return Revocation(id, self._peers.stop_revoked(), known)
