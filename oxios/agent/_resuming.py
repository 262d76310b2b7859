"""What a resumed run may do: what the caller holds now, and the last run held too."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from oxios._client import Kernel
from oxios._shared.scopes import KINDS, SWITCHES, meet_paths
from oxios._shared.terms import restriction
from oxios.agent._journal import State
from oxios.errors import InvalidRequest, OxiosError
from oxios.v1.grant_pb2 import Restriction
from oxios.v1.tokens_pb2 import InspectResponse

REVOKE_SECONDS = 15


def lasting(grant: Restriction) -> dict[str, Any]:
    """A grant, less what is about one token: its expiry, and who may present it."""
    fields = json_format.MessageToDict(grant)
    return {k: v for k, v in fields.items() if k not in ("expiresAt", "certificates", "origin")}


def budgets_left(inspected: InspectResponse) -> dict[str, dict[str, float]]:
    """For each link that has a budget."""
    left: dict[str, dict[str, float]] = {}
    for link in inspected.links:
        for kind, most in link.restriction.budget.ListFields():
            spent = 0 if kind.name == "concurrent_runs" else getattr(link.spent, kind.name)
            left.setdefault(link.id, {})[kind.name] = max(0, most - spent)
    return left


def resumed_link(
    kernel: Kernel, state: State, model: str, asked: Mapping[str, Any], *, inherit: bool
) -> Restriction:
    """The last run's grant and what is left of its budgets, with what the caller asks for now."""
    held, volume = kernel.tokens.inspect().grant, state.volume or ""
    if bool(held.volume) != bool(volume) or meet_paths(held.volume, volume) is None:
        raise InvalidRequest("this conversation belongs to another volume than the token's")
    link = last = _parsed(state.grant)
    if inherit:
        link = _parsed(lasting(held))
        link.workspace = last.workspace or link.workspace
        link.hide[:], link.protect[:] = last.hide, last.protect
    _close(link, held)
    _carry_budgets(link, state, kernel.token.link_ids)
    hint = state.seed.get("cspace_hint")
    ttl = hint.get("ttl") if isinstance(hint, dict) else None
    link.MergeFrom(restriction({"ttl": ttl, **asked}, time.time()))
    link.models.names.append(model)
    link.hide[:] = _beyond(link.hide, held.hide)
    link.protect[:] = _beyond(link.protect, held.protect)
    link.label = link.label or "agent, resumed"
    return link


def _beyond(masks: Sequence[str], held: Sequence[str]) -> list[str]:
    """A token has only so much room, and masks add up over its links anyway."""
    (excepted, plain), (held_excepted, held_plain) = _split(masks), _split(held)
    # An exception changes what the patterns before it mean, so those stay or go together.
    kept = [] if excepted == held_excepted else excepted
    return kept + [mask for mask in plain if mask not in held_plain]


def _split(masks: Sequence[str]) -> tuple[list[str], list[str]]:
    """Up to the last exception, and the rest."""
    end = max((at for at, mask in enumerate(masks, 1) if mask.startswith("!")), default=0)
    return list(masks[:end]), list(masks[end:])


def _parsed(grant: dict[str, Any]) -> Restriction:
    try:
        return json_format.ParseDict(grant, Restriction())
    except json_format.ParseError as error:
        cause = str(error).partition("\n")[0]
        raise InvalidRequest(f"the saved grant is not understood: {cause}") from None


def _close(link: Restriction, held: Restriction) -> None:
    """In a whole grant, what is left out is not held. In a link, it would be left as it is."""
    link.paths.SetInParent()
    for name, kind in KINDS.items():
        if not kind.is_filter and getattr(held, name).names:
            getattr(link, name).SetInParent()
    for name in SWITCHES:
        if getattr(held, name) and not getattr(link, name):
            setattr(link, name, False)


def _carry_budgets(link: Restriction, state: State, links: tuple[str, ...]) -> None:
    """The kernel itself goes on charging the links that the caller still has."""
    for left in (left for id, left in state.budgets.items() if id not in links):
        for kind, amount in left.items():
            if not link.budget.HasField(kind) or amount < getattr(link.budget, kind):  # type: ignore[arg-type]
                setattr(link.budget, kind, amount)


def revoke_last_run(kernel: Kernel, state: State) -> bool:
    """A run that was killed left its link live, and so its sub-agents, jobs and processes."""
    try:
        kernel.tokens.revoke(id=state.links[-1], deadline=REVOKE_SECONDS)
    except OxiosError:
        return False
    return True


def hiding(kernel: Kernel, folder: Path) -> list[str]:
    """The patterns that keep a folder from this token's guests, if they could reach it."""
    if not any(meet_paths(str(folder), path) for path in kernel.token._held.read):
        return []
    return [re.sub(r"[^\w./-]", "?", str(folder))]
