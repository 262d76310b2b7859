from __future__ import annotations

from collections.abc import Sequence

from oxios.errors import InvalidRequest
from oxios.v1 import budget_pb2 as pb
from oxios.v1.grant_pb2 import Budget
from oxios_server.core.budgets import Budgets
from oxios_server.core.call import Call
from oxios_server.core.store import Allowance
from oxios_server.domains.tokens.usage import Usage


def check(call: Call, request: pb.CheckBudgetRequest) -> pb.CheckBudgetResponse:
    return pb.CheckBudgetResponse(status=_status(call.get(Budgets).check(request.token_id)))


def set_(call: Call, request: pb.SetBudgetRequest) -> pb.SetBudgetResponse:
    call.get(Budgets).set(request.token_id, request.budget, request.window_seconds)
    return pb.SetBudgetResponse(status=_status(call.get(Budgets).check(request.token_id)))


def reserve(call: Call, request: pb.ReserveBudgetRequest) -> pb.ReserveBudgetResponse:
    call.get(Budgets).reserve(request.token_id, request.amount)
    return pb.ReserveBudgetResponse(status=_status(call.get(Budgets).check(request.token_id)))


def reset(call: Call, request: pb.ResetBudgetRequest) -> pb.ResetBudgetResponse:
    call.get(Budgets).reset(request.token_id)
    return pb.ResetBudgetResponse(status=_status(call.get(Budgets).check(request.token_id)))


def usage(call: Call, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
    return call.get(Usage).report(request)


def administer(call: Call, request: pb.AdministerBudgetRequest) -> pb.AdministerBudgetResponse:
    match request.WhichOneof("action"):
        case "check":
            status = check(call, request.check).status
        case "set":
            status = set_(call, request.set).status
        case "reset":
            status = reset(call, request.reset).status
        case _:
            raise InvalidRequest("budget.administer needs one of check, set and reset")
    return pb.AdministerBudgetResponse(status=status)


def _status(allowances: Sequence[Allowance]) -> pb.BudgetStatus:
    status = pb.BudgetStatus(remaining=Budget())
    # The tightest last, so that it is the one that stays.
    for each in sorted(allowances, key=lambda each: -each.left):
        left = max(each.left, 0)
        whole = min(int(left), (1 << 63) - 1)
        setattr(status.remaining, each.kind, left if each.kind == "cpu_seconds" else whole)
    for each in allowances:
        line = status.lines.add(
            token_id=each.link,
            kind=each.kind,
            limit=each.amount,
            spent=each.spent,
            set_by=each.setter,
            window_seconds=each.window,
        )
        if each.window:
            line.renews.FromMilliseconds(int((each.since + each.window) * 1000))
    return status
