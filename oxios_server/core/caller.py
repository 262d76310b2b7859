"""From a token's text to what it holds."""

from __future__ import annotations

import hashlib
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import zip_longest

from oxios._shared.macaroon import Macaroon
from oxios._shared.narrowing import amounts
from oxios._shared.scopes import meet_paths
from oxios._shared.token import Token, expiry_of, link_id, read_caveat, redact, write_caveat
from oxios.errors import InvalidToken, PermissionDenied
from oxios.v1.grant_pb2 import Restriction
from oxios_policies.grant import Grant, first, narrow, nothing
from oxios_server.core.keys import Keys, key_named_by, key_of
from oxios_server.core.store import Link, subjects

_CACHED_TOKENS = 1024


@dataclass(frozen=True)
class Caller:
    """A genuine token, without its secret. Whether it is still live is asked at each call."""

    links: tuple[Link, ...]
    grant: Grant
    # The root key's name. The token ends when that key does.
    key: str = ""
    # The macaroon's. Empty under an alias, where the links are those of two tokens.
    identifier: bytes = b""
    alias: str = ""
    # Signed by `Authenticator.keep`, so this is the kernel acting for the token's holder.
    kept: bool = False
    # No renewal takes its work past this.
    deadline: float = math.inf

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(link.id for link in self.links)

    @cached_property
    def origin(self) -> dict[str, object]:
        written = subjects.origin(link.restriction for link in self.links)
        return {**written, "workspace": self.grant.workspace}

    @property
    def id(self) -> str:
        return self.links[-1].id

    @cached_property
    def volumes(self) -> dict[str, str]:
        """The volume that is held at each link, by its id. Empty where there is none."""
        held: dict[str, str] = {}
        for link in self.links:
            named, above = _volume_named(link.restriction), held.get(link.parent)
            if above is None or named is None:
                held[link.id] = above or named or ""
            else:
                held[link.id] = (above and named and meet_paths(above, named)) or ""
        return held

    @property
    def last_volume(self) -> str:
        """What its files are charged to, even if it has given the volume up."""
        return self.grant.volume or next(filter(None, reversed(self.volumes.values())), "")

    def end(self, renewals: Mapping[str, float]) -> float:
        """When its work ends: with the first of its links, each as late as it was renewed to."""
        ends = [max(link.expires, renewals.get(link.id, 0)) for link in self.links]
        return min([self.deadline, *ends])

    def under(self, link: Restriction) -> Caller:
        """The caller that this one's token would give with one more link."""
        caveat = write_caveat(link)
        id, budget = link_id(self.id, caveat), amounts(link.budget)
        added = Link(id, self.id, caveat.decode(), budget, expires=expiry_of(link))
        try:
            return replace(self, links=(*self.links, added), grant=narrow(self.grant, link))
        except ValueError as error:
            raise InvalidToken(f"the token has a caveat that is not valid: {error}") from None

    @classmethod
    def stand_in(
        cls,
        ids: Iterable[str],
        *,
        owner: bool = False,
        expires: float | None = None,
        key: str = "",
        ends: Iterable[float | None] = (),
    ) -> Caller:
        """It holds nothing, and reaches and ends as the token with these links does.

        A renewal moves `ends`, which are that token's `link_ends`, and never moves `expires`.
        """
        links = tuple(
            Link(id, "", "", {}, expires=math.inf if end is None else end)
            for id, end in zip_longest(ids, ends)
        )
        deadline = math.inf if expires is None else expires
        return cls(links, nothing(owner=owner, expires_at=expires), key, deadline=deadline)

    @property
    def link_ends(self) -> list[float | None]:
        """Fit for JSON."""
        return [link.expires if link.expires < math.inf else None for link in self.links]

    def check_certificate(self, presented: Callable[[], str]) -> None:
        """A bound token works only for whoever presents its certificate's fingerprint."""
        bound = self.grant.certificates
        if bound is None or self.kept or (shown := presented()) in bound:
            return
        if not bound:
            raise InvalidToken(
                "the token's links bind it to different certificates, so none will do"
            )
        raise InvalidToken(
            f"the token is bound to a certificate, and this call came with {shown or 'none'}",
            missing=", ".join(bound),
            remedy="call a tls:// address that asks for client certificates,"
            " with the holder's in OXIOS_TLS_CERT and OXIOS_TLS_KEY",
        )

    def check_lender(self, holder: Caller, presented: Callable[[], str]) -> None:
        """What a bound token lends stays bound, or lending to oneself would shed the binding."""
        bound = self.grant.certificates
        # If the alias adds no condition, the holder's own check has settled it.
        if bound is not None and bound != holder.grant.certificates and presented() not in bound:
            raise PermissionDenied(
                f"the alias {self.alias} was lent by a token that is bound to a certificate,"
                " and this call did not come with it"
            )

    def check_alias(self, id: str, alias: str) -> None:
        """What was started under an alias takes instructions only under it.

        Or the giver's filters, budgets and audit would not bind what runs with its authority.
        """
        if alias not in ("", self.alias):
            raise PermissionDenied(f"{id} takes instructions only under the alias {alias}")

    def reaches(self, owner_ids: tuple[str, ...]) -> bool:
        """Whether something of the token with these link ids is this caller's to use.

        That goes down the tree only: a narrowed token must not gain what its parent made.
        """
        return self.grant.owner or self.id in owner_ids


class Authenticator:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._own_key = os.urandom(32)
        self._lock = threading.Lock()
        self._cache: OrderedDict[bytes, Caller] = OrderedDict()

    def caller(self, text: str) -> Caller:
        """Raises InvalidToken."""
        digest = hashlib.sha256(text.encode()).digest()
        if (caller := self._cache.get(digest)) is None:
            caller = self._read(Token(text))
            with self._lock:
                self._cache[digest] = caller
                if len(self._cache) > _CACHED_TOKENS:
                    self._cache.popitem(last=False)
        self._keys.check(caller.key)
        return caller

    def keep(self, caller: Caller) -> Token:
        """The same links, under a key that never leaves this process.

        A bound token's agents and jobs call the gate with this, having no certificate to show.
        """
        macaroon = Macaroon.issue(self._own_key, caller.identifier)
        for link in caller.links:
            macaroon = macaroon.add(link.restriction.encode())
        return Token._wrap(macaroon)

    def _read(self, token: Token) -> Caller:
        # First, so that no caveat of a forged token is ever parsed.
        try:
            self._keys.verify(token)
            kept = False
        except InvalidToken:
            if not (kept := token._macaroon.signed_by(self._own_key)):
                raise
        identifier, caveats = token._macaroon.identifier, token._macaroon.caveats
        links, grant = _fold(identifier, caveats)
        return Caller(links, grant, key_of(token), identifier, kept=kept)


@lru_cache(_CACHED_TOKENS)
def _volume_named(restriction: str) -> str | None:
    link = read_caveat(restriction.encode()) if restriction else Restriction()
    return link.volume if link.HasField("volume") else None


@lru_cache(_CACHED_TOKENS)
def _fold(identifier: bytes, caveats: tuple[bytes, ...]) -> tuple[tuple[Link, ...], Grant]:
    """Cached link by link, since a newly narrowed token shares all but its last with another."""
    above, held = _fold(identifier, caveats[:-1]) if len(caveats) > 1 else ((), None)
    link, parent = read_caveat(caveats[-1]), above[-1].id if above else ""
    try:
        grant = narrow(held, link) if held else first(link)
    except ValueError as error:
        raise InvalidToken(f"the token has a caveat that is not valid: {error}") from None
    if redact(link.label) != link.label:
        raise InvalidToken("a label of the token holds a token, which is never stored")
    id = link_id(parent or link_id("", identifier), caveats[-1])
    key = "" if above else key_named_by(identifier)
    last = Link(id, parent, caveats[-1].decode(), amounts(link.budget), key, expiry_of(link))
    return (*above, last), grant
