"""Whether the tokens that the store knows of still work, and if not, why."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property

from oxios.errors import PermissionDenied
from oxios.v1 import tokens_pb2 as pb
from oxios_server.core.caller import Caller
from oxios_server.core.keys import Keys
from oxios_server.core.peers import Peers
from oxios_server.core.store import KnownLink, Store
from oxios_server.core.store.log_index import Wanted


@dataclass(frozen=True)
class LinkStates:
    """For one call."""

    _store: Store
    _keys: Keys
    _peers: Peers

    def states(self, links: Sequence[KnownLink]) -> dict[str, pb.LinkState.ValueType]:
        """By id. `links` are in the store's order, which has parents first."""
        above = {link.parent for link in links} - {"", *(link.id for link in links)}
        known = [*(self._store.ancestors(above) if above else ()), *links]
        states: dict[str, pb.LinkState.ValueType] = {}
        now, alive = time.time(), cache(self._peers.alive)
        for link in sorted(known, key=lambda each: each.position):
            inherited = states.get(link.parent, pb.LINK_STATE_LIVE)
            if link.revoked or inherited == pb.LINK_STATE_REVOKED:
                state = pb.LINK_STATE_REVOKED
            elif not link.parent and self.key_end(link) <= now:
                state = pb.LINK_STATE_ROTATED
            elif link.expires <= now:
                state = pb.LINK_STATE_EXPIRED
            elif link.kernel and not alive(link.kernel):
                state = pb.LINK_STATE_CLOSED
            else:
                state = inherited
            states[link.id] = state
        return states

    def key_end(self, minted: KnownLink) -> float:
        if minted.key:
            return self._keys.end_of(minted.key)
        return min((end for at, end in self._rotations if at > minted.first_seen), default=math.inf)

    def check_reach(self, caller: Caller, id: str, key: str = "") -> None:
        """A credential in its grace has no hold on what is under the key that replaced it.

        `key` is that of the token `id`, if the caller has shown that token.
        """
        if not caller.grant.owner or self._keys.end_of(caller.key) == math.inf:
            return
        if key:
            end = self._keys.end_of(key)
        else:
            end = min(map(self.key_end, self._store.lineage(id)[:1]), default=math.inf)
        if end == math.inf:
            raise PermissionDenied(
                f"this credential is from before the last rotation, and {id[:64]} is not known"
                " to be",
                remedy="use the one that is now in the home's owner.token",
            )

    @cached_property
    def _rotations(self) -> list[tuple[float, float]]:
        """When each was made and when its grace ends, for links that name no key."""
        found, after = [], 0
        while records := self._store.search(Wanted(event="rotate"), after):
            after = records[-1].sequence
            for body in (json.loads(r.body) for r in records if '"event":"rotate"' in r.body):
                if body["event"] == "rotate":
                    at = datetime.fromisoformat(body["time"]).timestamp()
                    found.append((at, at + body["grace_seconds"]))
        return found
