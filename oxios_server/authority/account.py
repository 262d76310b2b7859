"""One caller's handle on the audit log and on its budgets."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime

from oxios._token import redact
from oxios.errors import BudgetExceeded, TokenRevoked
from oxios_server.authority.caller import Caller
from oxios_server.authority.peers import Peers
from oxios_server.store import Exhausted, Revoked, Store


def record_body(event: str, call: str, links: tuple[str, ...], **facts: object) -> str:
    time = datetime.now(UTC).isoformat(timespec="microseconds")
    body = {"version": 1, "time": time, "event": event, "call": call, "links": links, **facts}
    return redact(json.dumps(body, sort_keys=True, separators=(",", ":")))


def _exceeded(error: Exhausted) -> BudgetExceeded:
    amount, kind = error.link.budget[error.kind], error.kind.replace("_", " ")
    state = {"concurrent_runs": "in use", "calls": "spent"}.get(error.kind, "spent or reserved")
    return BudgetExceeded(
        f"the budget of {amount:g} {kind} on link {error.link.id} is {state}", missing=error.kind
    )


class Account:
    """`call` is the id that ties one call's records together."""

    def __init__(self, store: Store, peers: Peers, caller: Caller, call: str) -> None:
        self.caller = caller
        self._store = store
        self._peers = peers
        self._call = call

    def body(self, event: str, **facts: object) -> str:
        return record_body(event, self._call, self.caller.ids, **facts)

    def record(self, event: str, **facts: object) -> None:
        self._store.append(self.body(event, **facts))

    def admit(self, *, counted: bool, **facts: object) -> None:
        try:
            self._store.admit(self.caller.links, self.body("call", **facts), counted=counted)
        except Revoked as error:
            raise _revoked(error.link) from None
        except Exhausted as error:
            raise _exceeded(error) from None

    def check_live(self) -> None:
        for link in self._store.revoked_among(self.caller.ids):
            raise _revoked(link)

    def limits(self, kind: str) -> bool:
        return any(kind in link.budget for link in self.caller.links)

    def lease(self, kind: str, step: float) -> Lease:
        """Raises BudgetExceeded if nothing is left."""
        return Lease(self, kind, step)

    def take_slot(self) -> Callable[[], None]:
        """Counts one more concurrent run, and returns what frees it."""
        if not self.limits("concurrent_runs"):
            return lambda: None
        run = os.urandom(8).hex()
        # A kernel that crashed never gave its slots back.
        for kernel in self._store.slot_holders():
            if not self._peers.alive(kernel):
                self._store.free_slots_of(kernel)
        try:
            self._store.take_slot(self.caller.links, run, self._peers.id)
        except Exhausted as error:
            raise _exceeded(error) from None
        return lambda: self._store.free_slot(run)


def _revoked(link: str) -> TokenRevoked:
    return TokenRevoked(f"the token was revoked (at link {link})")


class Lease:
    """A budget reserved a step ahead of its use, so that runs side by side can share it.

    A reservation counts as spent until it is settled, so a crash never gives budget back.
    """

    def __init__(self, account: Account, kind: str, step: float) -> None:
        self._store, self._links = account._store, account.caller.links
        self._kind, self._step = kind, step
        self._limited = account.limits(kind)
        self.reserved = 0.0
        try:
            self._extend(0)
        except Exhausted as error:
            raise _exceeded(error) from None

    def covers(self, used: float) -> bool:
        """Whether the work may go on, having used this much in all."""
        try:
            self._extend(used)
        except Exhausted:
            return False
        return True

    def settle(self, used: float) -> None:
        if self._limited:
            self._store.settle(self._links, self._kind, used - self.reserved)
            self.reserved = used

    def _extend(self, used: float) -> None:
        while self._limited and used >= self.reserved:
            wanted = used - self.reserved + self._step
            self.reserved += self._store.reserve(self._links, self._kind, wanted)
