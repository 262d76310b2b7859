"""One caller's handle on the audit log and on its budgets."""

from __future__ import annotations

import enum
import json
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from oxios._shared.token import redact
from oxios.errors import BudgetExceeded, TokenRevoked, Unavailable
from oxios_server.core.caller import Caller
from oxios_server.core.home import HomeFull
from oxios_server.core.peers import Peers
from oxios_server.core.store import Claim, Exhausted, Revoked, Store

# How long work may run ahead of a distant store that does not answer. That is charged when it does.
_ON_CREDIT_SECONDS = 10
_BODIES = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)
# For this long, what was found on admitting a call stands for a new look.
_FRESH_SECONDS = 0.01


class Urgency(enum.IntEnum):
    """Whether a call is admitted when the store cannot be written. It is then not charged."""

    NONE = 0
    # It shows what there is to stop.
    SHOWS = 1
    STOPS = 2
    REVOKES = 3


def record_body(event: str, call: str, links: tuple[str, ...], **facts: object) -> str:
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    body = {"version": 1, "time": now, "event": event, "call": call, "links": links, **facts}
    return redact(_BODIES.encode(body))


def exceeded(error: Exhausted) -> BudgetExceeded:
    limit = error.allowance
    state = "is in use" if limit.kind == "concurrent_runs" else "is spent"
    state = f"has only {limit.left:g} left" if limit.left > 0 else state
    kind = limit.kind.replace("_", " ") + (f" every {limit.window:g} s" if limit.window else "")
    return BudgetExceeded(
        f"the budget of {limit.amount:g} {kind} on link {limit.link} {state}",
        missing=limit.kind,
        retry_after=limit.window and max(limit.since + limit.window - time.time(), 0.001),
    )


class Account:
    """`call` is the id that ties one call's records together."""

    def __init__(
        self, store: Store, peers: Peers, caller: Caller, call: str, *, retired: bool = False
    ) -> None:
        """`retired` says that the caller's key has been rotated, and is in its grace."""
        self.caller = caller
        self._tree = "" if caller.grant.owner and not retired else caller.ids[0]
        self._store = store
        self._peers = peers
        self._call = call
        self._none_set_until = 0.0
        # What the call was admitted as. See `Work.about`.
        self.about: dict[str, Any] = {}

    def body(self, event: str, **facts: object) -> str:
        if self.caller.alias:
            facts["under_alias"] = self.caller.alias
        return record_body(event, self._call, self.caller.ids, **self.caller.origin, **facts)

    def record(self, event: str, **facts: object) -> None:
        body = self.body(event, **facts)
        try:
            self._store.append(body)
        except Unavailable:
            if not self._store.postpone(Claim(self._tree, stops=event == "rotate"), body):
                raise

    def revoke(self, link: str) -> None:
        """Returns once the revocation is on disk, even a full one."""
        body = self.body("revoke", revoked=link)
        try:
            self._store.revoke(link, body)
        except Unavailable:
            if not self._store.postpone(self._claim(Urgency.REVOKES), body, link):
                raise

    def admit(self, *, counted: bool, urgency: Urgency, **facts: object) -> None:
        body = self.body("call", **facts)
        if not (urgency or self._peers.listed):
            raise HomeFull("in the home")
        try:
            if not self._store.admit(self.caller.links, body, counted=counted):
                self._none_set_until = time.monotonic() + _FRESH_SECONDS
        except Revoked as error:
            raise _revoked(error.link, self.caller) from None
        except Exhausted as error:
            raise exceeded(error) from None
        except Unavailable:
            if self._store.distant:
                raise
            self.check_live()
            if not (urgency and self._store.postpone(self._claim(urgency), body)):
                raise
        self.about.update(facts)

    def _claim(self, urgency: Urgency) -> Claim:
        level = len(self.caller.links) if urgency is Urgency.REVOKES else 0
        return Claim(self._tree, urgency >= Urgency.STOPS, level)

    def check_live(self) -> None:
        for link in self._store.revoked_among(self.caller.ids):
            raise _revoked(link, self.caller)

    def limits(self, kind: str) -> bool:
        links = self.caller.links
        for link in links:
            if kind in link.budget:
                return True
        return time.monotonic() > self._none_set_until and self._store.has_set_budget(links, kind)

    def lease(self, kind: str, step: float) -> Lease:
        """Raises BudgetExceeded if nothing is left."""
        return (_DistantLease if self._store.distant else Lease)(self, kind, step)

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
            raise exceeded(error) from None
        return lambda: self._store.free_slot(run)


def _revoked(link: str, caller: Caller) -> TokenRevoked:
    remedy = "if it is the one in the home's owner.token, delete that file to get a new one"
    return TokenRevoked(
        f"the token was revoked (at link {link})", remedy=remedy if caller.grant.owner else ""
    )


class Lease:
    """A budget reserved a step ahead of its use, so that runs side by side can share it.

    A reservation counts as spent until it is settled, so a crash never gives budget back.
    """

    def __init__(self, account: Account, kind: str, step: float) -> None:
        self._store, self._links = account._store, account.caller.links
        self._kind, self._step = kind, step
        self.limited = account.limits(kind)
        self.reserved = self._reserved_at = self._looked_at = 0.0
        try:
            self._extend(0)
        except Exhausted as error:
            raise exceeded(error) from None

    def covers(self, used: float) -> bool:
        """Whether the work may go on, having used this much in all."""
        if not self.limited and used >= self._looked_at + self._step:
            # A budget that is set while the work runs binds it from here on.
            self._looked_at = used
            if self._store.has_set_budget(self._links, self._kind):
                self.reserved, self.limited = used, True
        try:
            self._extend(used)
        except Exhausted:
            return False
        return True

    def settle(self, used: float) -> None:
        if self.limited:
            self._store.settle(self._links, self._kind, used - self.reserved, self._reserved_at)
            self.reserved = used

    def _extend(self, used: float) -> None:
        while self.limited and used >= self.reserved:
            wanted, now = used - self.reserved + self._step, time.time()
            self.reserved += self._store.reserve(self._links, self._kind, wanted)
            self._reserved_at = now


class _DistantLease(Lease):
    """Asks the store in the background: `covers` runs in the thread that enforces every limit."""

    def __init__(self, account: Account, kind: str, step: float) -> None:
        super().__init__(account, kind, step)
        self._asking: threading.Thread | None = None
        self._spent = False
        self._unanswered_since = math.inf

    def covers(self, used: float) -> bool:
        if self._spent:
            return False
        if self.limited and time.monotonic() - self._unanswered_since > _ON_CREDIT_SECONDS:
            raise Unavailable("the token's budget cannot be read from the database")
        due = self.reserved if self.limited else self._looked_at + self._step
        if used >= due and not (self._asking and self._asking.is_alive()):
            self._unanswered_since = min(self._unanswered_since, time.monotonic())
            asking = threading.Thread(target=self._ask, args=(used,), daemon=True)
            asking.start()
            self._asking = asking
        return True

    def settle(self, used: float) -> None:
        if self._asking:
            self._asking.join()
        super().settle(used)

    def _ask(self, used: float) -> None:
        with suppress(Unavailable):
            if not self.limited:
                # No budget is known, so none has been overdrawn yet.
                self._unanswered_since = math.inf
            self._spent = not super().covers(used)
            self._unanswered_since = math.inf
