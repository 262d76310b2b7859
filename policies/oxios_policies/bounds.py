"""Which of a grant's limits, budgets and filters have anything to bound."""

from __future__ import annotations

from oxios._shared.catalog import Rpc, catalog
from oxios._shared.scopes import KINDS
from oxios._shared.terms import AMOUNTS
from oxios.v1 import options_pb2 as options
from oxios_policies import decide
from oxios_policies.grant import Grant

# These start no sandbox, or only for a token narrowed from the caller's. A service that is not
# listed is taken to start one, so that a new service cannot hide a gain.
_RUN_NOTHING = (
    *("a2a", "agent", "budget", "cron", "files", "memory"),
    *("model", "persona", "resource", "security", "space", "stages", "volumes"),
)
_IN_SPACES = ("a2a", "agent", "memory", "persona", "space")
# These bring an alias, whose authority is unknown here, and which the holder's bounds apply to.
_BORROW = ("a2a.receive", "security.request")
_OF_ANY_CALL = {"ttl", "max_calls", "tools", "certificates"}
_OF_RUNS = {"env", *AMOUNTS} - {"max_calls", "max_model_tokens", "fuel"}


def callable_rpcs(grant: Grant) -> list[Rpc]:
    """Less those that every token may call."""
    others = (rpc for rpc in catalog().values() if rpc.resource != options.RESOURCE_SELF)
    return [rpc for rpc in others if not decide.rpc(grant, rpc)]


def terms_in_effect(grant: Grant) -> set[str]:
    """The terms that grant nothing themselves, and yet decide something that this grant can do."""
    terms: set[str] = set()
    for rpc in callable_rpcs(grant):
        if rpc.name in _BORROW:
            return {*_OF_ANY_CALL, *_OF_RUNS, *AMOUNTS, *KINDS}
        terms |= _OF_ANY_CALL
        if rpc.resource in (options.RESOURCE_EXEC, options.RESOURCE_CODE):
            terms |= _of_commands(grant)
        elif rpc.service not in _RUN_NOTHING:
            terms |= _OF_RUNS
        if rpc.resource in (options.RESOURCE_PROGRAM, options.RESOURCE_MCP):
            terms.add("fuel")
        if rpc.resource == options.RESOURCE_MODEL:
            terms.add("max_model_tokens")
        if rpc.resource == options.RESOURCE_PATH and grant.volume and grant.write:
            terms.add("disk")
        if rpc.service in _IN_SPACES:
            terms.add("spaces")
    return terms


def _of_commands(grant: Grant) -> set[str]:
    modes = set(grant.exec)
    if grant.commands is not None:
        modes &= {decide.mode_of([name]) for name in grant.commands}
    if not modes:
        return set()
    return {"commands", *_OF_RUNS, *(["fuel"] if "wasm" in modes else [])}
