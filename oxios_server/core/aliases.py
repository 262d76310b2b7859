"""Aliases: names for authority that one link may use, and nobody ever holds as a token.

A call under an alias carries the links of both its holder and its giver. So it is charged to both,
audited under both, and stopped when either ends.
"""

from __future__ import annotations

import time
from dataclasses import replace

from google.protobuf.wrappers_pb2 import BoolValue

from oxios._shared.catalog import Rpc
from oxios._shared.token import Token, read_caveat
from oxios.errors import InvalidToken, OxiosError, PermissionDenied
from oxios.v1.options_pb2 import RIGHT_DELEGATE
from oxios_policies import aliases as rules
from oxios_server.core.caller import Caller
from oxios_server.core.store.ledger import Bounds
from oxios_server.core.tables import Table
from oxios_server.core.work import Stop


class Aliases(Table[BoolValue]):
    """The value says whether the alias adds to its holder's own grant, or stands in its place."""

    kind = "alias"
    message = BoolValue
    bounds = Bounds(live=512, kept=512)
    full = "too many aliases are live under this minted token"

    def give(self, token: Token, holder: tuple[str, ...], *, adds: bool) -> str:
        """`token` is the giver's with one more link, which says what is given and until when."""
        core, name = self._core, self.new_id()
        given = core.stored_tokens.caller_of(token)
        self.put(
            name,
            tuple(dict.fromkeys([*holder, *given.ids])),
            BoolValue(value=adds),
            key=holder[-1],
            expires=given.grant.expires_at,
            deed=core.stored_tokens.write(token),
        )
        *above, last = given.links
        # The tree draws an approval under the token that it adds to.
        core.store.remember([*above, replace(last, parent=holder[-1]) if adds else last])
        return name

    def resolve(self, holder: Caller, name: str) -> Caller:
        item = self.get(name)
        # Not those derived from the holder: narrowing must be able to leave an alias behind.
        if item is None or item.row.key != holder.id:
            raise PermissionDenied(f"this token has no alias {name[:64]!r}")
        given = self._core.stored_tokens.caller_of(self._core.stored_tokens.read(item.row.deed))
        own = [read_caveat(link.restriction.encode()) for link in holder.links]
        lent = given.grant
        if item.value.value:
            approved = read_caveat(given.links[-1].restriction.encode())
            lent = rules.widened(holder.grant, approved, given.grant)
        links = {link.id: link for link in (*holder.links, *given.links)}
        # An older key never outlasts a newer one, so the first to end stays the first.
        key = min(holder.key, given.key, key=self._core.stored_tokens.end_of)
        grant = rules.bounded(lent, holder.grant, own)
        deadline = min(holder.end({}), given.end({}))
        return Caller(tuple(links.values()), grant, key, alias=name, deadline=deadline)

    def explain(self, holder: Caller, name: str, error: OxiosError) -> OxiosError:
        """A client stops for good when its token has ended, so an alias's end must not look so."""
        try:
            if self._core.store.revoked_among(holder.ids):
                return Stop.REVOKED.error
        except OxiosError:
            return error
        if min(holder.end({}), self._core.keys.end_of(holder.key)) <= time.time():
            return Stop.EXPIRED.error
        if isinstance(error, InvalidToken):
            return PermissionDenied(f"the alias {name} has ended: {error.message}")
        return error


def check_allowed(rpc: Rpc) -> None:
    if RIGHT_DELEGATE in rpc.rights or rpc.name == "security.request":
        raise PermissionDenied(
            f"cannot call {rpc.name} under an alias: it can be neither passed on nor added to"
        )
