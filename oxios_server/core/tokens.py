"""One caller's handle on the tokens in its reach."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from oxios._shared.token import Token, expiry_of, link_id, read_caveat, renewed
from oxios.errors import (
    Conflict,
    InvalidRequest,
    InvalidToken,
    NotFound,
    PermissionDenied,
    Unavailable,
)
from oxios.v1.grant_pb2 import Restriction
from oxios.v1.tokens_pb2 import LinkState
from oxios_policies import ceiling
from oxios_policies.grant import Grant, ending_at, first, narrow
from oxios_server.core import minting
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.caller import Authenticator, Caller
from oxios_server.core.context import Core
from oxios_server.core.keys import Keys
from oxios_server.core.link_states import LinkStates
from oxios_server.core.peers import Peers
from oxios_server.core.store import KnownLink, Link, Store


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
    _states: LinkStates

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(
            call.account, core.keys, core.authenticator, core.store, core.peers, core.link_states()
        )

    def mint(self, grant: Restriction) -> tuple[Token, list[str]]:
        """With what the administrator's ceiling withholds from it."""
        if not self._account.caller.grant.owner:
            raise PermissionDenied("only the owner's credential may mint")
        # Under the minter's own key, so that nothing made with an old key outlives its grace.
        link = minting.exact(grant, minting.WritableFolders(self._keys.path.parent))
        token, withheld = self._keys.issue(link, self._account.caller.key), []
        if bound := ceiling.link_for(link, time.time()):
            token, withheld = token.restrict(bound), list(ceiling.withheld(grant, link, bound))
        self._store.remember(self._authenticator.caller(token.reveal()).links)
        self._account.record("mint", minted=token.id)
        return token, withheld

    def rotate(self, grace: float) -> Rotation:
        caller = self._account.caller
        if not caller.grant.owner:
            raise PermissionDenied("only the owner's credential may rotate the key")
        key = self._keys.rotate(caller.key, grace)
        owner = self._keys.owner()
        # The call's own record has the grace, and the key is rotated whatever becomes of this one.
        with suppress(Unavailable):
            self._account.record("rotate", key=key, grace_seconds=grace, owner=owner.id)
        try:
            return Rotation(key, owner, self._peers.stop_revoked())
        except Unavailable:
            raise Unavailable(
                "the key is rotated, but some work under older keys has not stopped yet",
                remedy="the owner's new credential is in the home's owner.token",
            ) from None

    def renew(self, id: str, text: str, seconds: float) -> Token:
        """A new text for a link directly beneath the caller's. Its holder could sign that too."""
        caller, until = self._account.caller, int((time.time() + seconds) * 1000)
        shown = self._shown(text, "renew").links if text else ()
        links: Sequence[Link | KnownLink] = shown or self._lineage(id)
        link = links[-1] if links else None
        # An approval is drawn beneath its holder, and is not derived from it.
        if link is None or link_id(caller.id, link.restriction.encode()) != link.id:
            raise PermissionDenied(
                "cannot renew that: it is not known to be narrowed directly from this token",
                remedy="call with the token that it was narrowed from, and give the token itself",
            )
        if (left := caller.end({}) - time.time()) < seconds:
            raise PermissionDenied(f"cannot renew for so long: this token has {left:.0f} s left")
        if self._store.revoked_among([link.id]):
            raise Conflict(f"cannot renew {link.id}: it was revoked")
        above = (each.restriction.encode() for each in caller.links)
        caveat = renewed(link.restriction.encode(), until)
        token = self._keys.sign(caller.identifier, (*above, caveat))
        if shown:
            self._store.remember(shown)
        record = self._account.body("renew", renewed=link.id, until=until / 1000)
        # Exactly as the new text reads.
        self._store.renew(link.id, expiry_of(read_caveat(caveat)), record)
        return token

    def inspect(self, id: str) -> tuple[Grant, list[KnownLink]]:
        """What the caller's own token holds, or else the one whose last link is `id`."""
        caller = self._account.caller
        if id in ("", caller.id):
            grant, end = caller.grant, self._keys.end_of(caller.key)
            links = self._store.lineage(caller.id)
        else:
            links = self._lineage(id)
            if not (links and caller.reaches(tuple(link.id for link in links))):
                raise NotFound(
                    f"no link {id} is known beneath this token",
                    remedy="a narrowed token becomes known with its first call",
                )
            grant = ending_at(_grant_of(links), min(link.expires for link in links))
            end = self._states.key_end(links[0])
        ends = [each for each in (grant.expires_at, end) if each and each < math.inf]
        return ending_at(grant, min(ends, default=None)), links

    def states(self, links: Sequence[KnownLink]) -> dict[str, LinkState.ValueType]:
        return self._states.states(links)

    def beneath(self, after: int, limit: int) -> list[KnownLink]:
        caller = self._account.caller
        return self._store.subtree(None if caller.grant.owner else caller.id, after, limit)

    def revoke_token(self, text: str) -> Revocation:
        target = self._shown(text, "revoke")
        self._check_reach(target.id, target.ids)
        self._states.check_reach(self._account.caller, target.id, target.key)
        known = bool(self._store.lineage(target.id))
        # Only the tree needs them.
        with suppress(Unavailable):
            self._store.remember(target.links)
        return self._revoke(target.id, known)

    def revoke_id(self, id: str) -> Revocation:
        lineage = tuple(link.id for link in self._lineage(id))
        self._check_reach(id, lineage)
        self._states.check_reach(self._account.caller, id)
        return self._revoke(id, bool(lineage))

    def _shown(self, text: str, verb: str) -> Caller:
        try:
            return self._authenticator.caller(text)
        except InvalidToken as error:
            # Not the caller's own token, so not a failure to authenticate.
            raise InvalidRequest(f"cannot {verb} that: {error.message}") from None

    def _lineage(self, id: str) -> list[KnownLink]:
        if not re.fullmatch("[0-9a-f]{32}", id):
            raise InvalidRequest("that is neither a token nor a link id (32 hexadecimal digits)")
        return self._store.lineage(id)

    def _check_reach(self, id: str, lineage: tuple[str, ...]) -> None:
        if not self._account.caller.reaches(lineage):
            raise PermissionDenied(
                f"cannot revoke {id}: it is not known to be derived from this token",
                remedy="give the token itself, or use the owner's credential",
            )

    def _revoke(self, id: str, known: bool) -> Revocation:
        self._account.revoke(id)
        return Revocation(id, self._peers.stop_revoked(), known)


def _grant_of(links: Sequence[KnownLink]) -> Grant:
    grant = first(read_caveat(links[0].restriction.encode()))
    for link in links[1:]:
        if link_id(link.parent, link.restriction.encode()) != link.id:
            raise InvalidRequest(
                f"{link.id} is an approval, which adds to {link.parent} and is no token by itself",
                remedy="oxios approvals --all shows what it holds",
            )
        grant = narrow(grant, read_caveat(link.restriction.encode()))
    return grant
