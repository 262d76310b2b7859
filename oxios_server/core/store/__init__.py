"""The store vtable: links, revocations, budgets and the audit log.

Every method is one transaction, safe across threads and across kernels that share the store. A
store that cannot be written raises Unavailable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from oxios._shared.token import expiry_of, read_caveat
from oxios_server.core.store.connection import Connection
from oxios_server.core.store.log_index import Wanted
from oxios_server.core.store.usage import Totals


@dataclass(frozen=True)
class Link:
    id: str
    parent: str
    # The caveat's text.
    restriction: str
    # By the field names of Budget.
    budget: Mapping[str, float]
    # The name of the root key. Only a minted link has it.
    key: str = ""
    # As this text of the link says.
    expires: float = math.inf


@dataclass(frozen=True)
class KnownLink:
    position: int
    id: str
    parent: str
    restriction: str
    first_seen: float
    revoked: bool
    spent: Mapping[str, float]
    # As in Link. Also empty if the link was stored by an oxios that did not note it.
    key: str = ""
    # The embedded kernel that it was minted for, unless it has been used on another or has jobs.
    kernel: str = ""
    # The latest expiry that a renewal has given it.
    renewed: float = 0

    @property
    def expires(self) -> float:
        return max(expiry_of(read_caveat(self.restriction.encode())), self.renewed)


@dataclass(frozen=True)
class Allowance:
    """One kind of budget on one link."""

    link: str
    # Who set it by rpc. Empty if it is written in the link.
    setter: str
    kind: str
    amount: float
    spent: float = 0
    # Seconds. With 0 it never renews.
    window: float = 0
    # When `spent` was last 0.
    since: float = 0

    @property
    def left(self) -> float:
        return self.amount - self.spent

    def at(self, now: float) -> Allowance:
        if not self.window or now < self.since + self.window:
            return self
        return replace(self, spent=0, since=now - (now - self.since) % self.window)


@dataclass(frozen=True)
class Record:
    sequence: int
    body: str
    hash: str


@dataclass(frozen=True)
class Claim:
    """Who asks for some of the room that is kept for a full disk."""

    # The minted link's id. Empty for the owner.
    tree: str
    # Whether it is to stop something, which may take more of the room.
    stops: bool
    # For a revocation: how many links the caller's token has.
    level: int = 0


class Revoked(Exception):
    def __init__(self, link: str) -> None:
        self.link = link


class Exhausted(Exception):
    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance


class Store(Protocol):
    # Across a network, where any method may stall. Whoever keeps time must not wait for it.
    distant: bool

    def admit(self, links: Sequence[Link], record: str, *, counted: bool) -> bool:
        """Notes the links, charges one call to each if `counted`, and appends the record.

        Says whether any of them has a budget that was set by rpc. Raises Revoked or Exhausted,
        and then does none of it.
        """

    def append(self, record: str) -> None: ...

    def postpone(self, claim: Claim, record: str, revoked: str = "") -> bool:
        """For when the store cannot be written: keeps a record, and a revocation, until it can.

        Returns once they are on disk and binding. False if this store has nowhere to keep them.
        """

    def reserve(self, links: Sequence[Link], kind: str, amount: float) -> float:
        """Takes up to `amount` from every link's budget, and returns how much. Raises Exhausted."""

    def settle(self, links: Sequence[Link], kind: str, difference: float, reserved: float) -> None:
        """Adds what was used beyond a reservation, or gives back what was not.

        `reserved` is when it was made. A budget that has started afresh since gets nothing back.
        """

    def charge(self, links: Sequence[Link], amounts: Mapping[str, float]) -> None:
        """Takes all of these, or raises Exhausted and takes none."""

    def budgets(self, links: Sequence[Link]) -> list[Allowance]:
        """Those written in the links, and those set on them."""

    def has_set_budget(self, links: Sequence[Link], kind: str) -> bool:
        """It never waits for a writer."""

    def set_budget(
        self, link: Link, setter: str, amounts: Mapping[str, float], window: float
    ) -> None:
        """Replaces what `setter` had set on the link, and keeps what was spent of it."""

    def reset_budget(self, link: str, spared: Collection[str]) -> int:
        """Clears the spending of budgets set on the link, but for those of `spared` setters."""

    def take_slot(self, links: Sequence[Link], run: str, kernel: str) -> None:
        """Counts a run against every link's concurrency. Raises Exhausted."""

    def free_slot(self, run: str) -> None: ...

    def slot_holders(self) -> set[str]:
        """The kernels that hold slots."""

    def free_slots_of(self, kernel: str) -> None: ...

    def remember(self, links: Sequence[Link]) -> None: ...

    def tie(self, link: str, kernel: str) -> None:
        """Notes that a link was minted for this embedded kernel. A call on another unties it."""

    def revoke(self, link: str, record: str) -> None:
        """Returns once the revocation is on disk."""

    def revoked_among(self, links: Collection[str]) -> set[str]: ...

    def renew(self, link: str, until: float, record: str) -> None:
        """For a link that has been seen. Its end never moves back."""

    def renewals(self, links: Collection[str]) -> dict[str, float]:
        """The ends of those that have been renewed."""

    def lineage(self, link: str) -> list[KnownLink]:
        """A link and those above it, first link first. Empty if it has not been seen."""

    def ancestors(self, links: Collection[str]) -> list[KnownLink]:
        """`lineage`, for many links at once."""

    def subtree(self, link: str | None, after: int, limit: int) -> list[KnownLink]:
        """A link and those beneath it, or with None all links, by position."""

    def children(self, link: str, after: int, limit: int) -> list[KnownLink]:
        """The links directly beneath one, or with an empty id the minted links, by position."""

    def usage(self, links: Collection[str], minutes: Collection[int]) -> Totals:
        """What each link had used before each minute, as of the log's last record."""

    def records(self, after: int, limit: int) -> list[Record]: ...

    def search(self, wanted: Wanted, after: int) -> list[Record]:
        """Some records after `after`, with no wanted one passed over. Empty at the log's end."""

    def on_index(self, job: Callable[[Connection], Any], *, write: bool = False) -> Any:
        """For checking or dropping the tables of log_index.py."""

    def log_start(self) -> Record:
        """The last record that was trimmed away, without its body."""

    def trim(self, through: Record, record: str) -> bool:
        """Removes the records up to one that has this sequence and hash, if there is one."""

    def close(self) -> None: ...
