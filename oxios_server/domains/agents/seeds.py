"""From a request to spawn to what the agent runtime takes. Nothing here has an effect."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from oxios._shared.scopes import one_of
from oxios._shared.terms import AMOUNTS, restriction
from oxios._shared.token import Token
from oxios.agent import Seed
from oxios.errors import InvalidRequest
from oxios.v1.agent_pb2 import SpawnAgentRequest
from oxios_policies.grant import Grant
from oxios_policies.policy import TEMPLATES
from oxios_server.domains import checks

_MAX_STEPS = 1000
_BUDGET_TERMS = {field: term for term, (part, field, _) in AMOUNTS.items() if part == "budget"}


@dataclass(frozen=True)
class AgentPlan:
    seed: Seed
    model: str
    max_steps: int


def plan(request: SpawnAgentRequest, token: Token, grant: Grant, role: str = "") -> AgentPlan:
    """Raises InvalidRequest, or PermissionDenied for access that the token does not hold."""
    if not 0 <= request.max_steps <= _MAX_STEPS:
        raise InvalidRequest(f"max_steps must be between 0 and {_MAX_STEPS}")
    if request.skills and not request.name:
        raise InvalidRequest("an agent with skills needs a name for its card")
    seed = Seed(
        request.goal,
        constraints=list(request.constraints),
        acceptance_criteria=list(request.acceptance_criteria),
        checks=list(request.checks),
        cspace_hint=_hint(request, token, grant, role),
    )
    return AgentPlan(seed, _model(request.model, grant), request.max_steps or 50)


def _model(named: str, grant: Grant) -> str:
    models = [named] if named else grant.models
    if len(models) != 1 or models[0].endswith("*"):
        held = ", ".join(grant.models[:8]) or "none"
        raise InvalidRequest(f"name the agent's model; this token holds: {held}")
    return models[0]


def _hint(request: SpawnAgentRequest, token: Token, grant: Grant, role: str) -> dict[str, Any]:
    access: dict[str, Any] = checks.terms(request.access, grant)
    # For its refusal: an agent should not quietly get less than it was promised.
    token.narrow(**access)
    policy = request.policy or ("" if request.HasField("access") else role or "worker")
    hint = {
        # The runtime adds the agent's own model.
        "models": [],
        **access,
        **{_BUDGET_TERMS[field.name]: amount for field, amount in request.budget.ListFields()},
        "label": f"agent {checks.name(request.name)}".strip(),
        "hide": list(request.hide),
        "protect": list(request.protect),
        "tools": list(request.tools) or None,
        "ttl": request.ttl_seconds or None,
    }
    hint = {term: value for term, value in hint.items() if value is not None}
    restriction(hint, 0)
    with checks.invalid():
        return {**hint, "extends": one_of(policy, TEMPLATES, "policy")} if policy else hint
