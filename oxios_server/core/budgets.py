"""One caller's handle on the budgets of its subtree.

A budget is set only from above, and is kept under its setter. So neither the token that it binds,
nor one between the two, can change it; and since a call counts against every link, a narrowed copy
escapes nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from oxios._shared.narrowing import amounts
from oxios._shared.token import read_caveat
from oxios.errors import InvalidRequest, NotFound, PermissionDenied
from oxios.v1.grant_pb2 import Budget
from oxios_server.core.account import exceeded
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.link_states import LinkStates
from oxios_server.core.store import Allowance, Exhausted, Link, Store

_OWNER = "owner"
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.1, 1e9


@dataclass(frozen=True)
class Budgets:
    """An empty `id` is the caller's own, where that is allowed."""

    _store: Store
    _caller: Caller
    _states: LinkStates

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.store, call.caller, core.link_states())

    def check(self, id: str) -> list[Allowance]:
        return self._store.budgets(self._lineage(id))

    def set(self, id: str, budget: Budget, window: float) -> None:
        if window and not _SHORTEST_WINDOW <= window <= _LONGEST_WINDOW:
            raise InvalidRequest(
                f"a window is {_SHORTEST_WINDOW:g} to {_LONGEST_WINDOW:g} seconds, not {window:g}"
            )
        setter = _OWNER if self._caller.grant.owner else self._caller.id
        self._store.set_budget(self._beneath(id, "set"), setter, _amounts(budget), window)

    def reset(self, id: str) -> None:
        above = () if self._caller.grant.owner else (_OWNER, *self._caller.ids[:-1])
        if not self._store.reset_budget(self._beneath(id, "reset").id, above):
            raise NotFound(
                f"link {id} has no budget that this token may reset: one that is written in a "
                "token, or was set from above, stays as it is"
            )

    def reserve(self, id: str, amount: Budget) -> None:
        if amount.HasField("concurrent_runs"):
            raise InvalidRequest("concurrent runs cannot be reserved")
        links = self._lineage(id)
        self._states.check_reach(self._caller, links[-1].id)
        try:
            self._store.charge(links, _amounts(amount))
        except Exhausted as error:
            raise exceeded(error) from None

    def _beneath(self, id: str, verb: str) -> Link:
        if not id:
            raise InvalidRequest(f"budget.{verb} needs token_id")
        if id == self._caller.id:
            raise PermissionDenied(f"a token cannot {verb} its own budget")
        link = self._lineage(id)[-1]
        self._states.check_reach(self._caller, id)
        return link

    def _lineage(self, id: str) -> list[Link]:
        known = self._store.lineage(id or self._caller.id)
        if not known or not self._caller.reaches(tuple(link.id for link in known)):
            raise NotFound(
                f"no link {id[:64]} is known beneath this token",
                remedy="a narrowed token becomes known with its first call, such as tokens.inspect",
            )
        budgets = (amounts(read_caveat(link.restriction.encode()).budget) for link in known)
        return [
            Link(link.id, link.parent, link.restriction, budget)
            for link, budget in zip(known, budgets, strict=True)
        ]


def _amounts(budget: Budget) -> dict[str, float]:
    try:
        return amounts(budget)
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
