"""What a run may do. It is always one more link on the caller's token, so it is never more."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from oxios._client import Kernel
from oxios._shared.scopes import SWITCHES
from oxios._shared.terms import Terms, restriction
from oxios._toolbox import Tool, Toolbox
from oxios.agent._seed import Persona, Seed
from oxios.errors import InvalidRequest, InvalidToken
from oxios.v1.grant_pb2 import Restriction

INHERIT = "inherit"
# A hint says all that it wants of these, so what it leaves out is taken away.
_GRANTING = ("paths", "exec", "net", "secrets", "programs", "mcp", "allow")
# These say "only these", so a hint's own list takes the place of its template's.
_REPLACED = ("exec", "commands", "tools")


def resolve_cspace(
    kernel: Kernel,
    seed: Seed,
    persona: Persona | None = None,
    *,
    model: str = "",
    keep: Terms | None = None,
) -> Kernel:
    """A handle with a new link: the seed's hint, else the persona's role, else `worker`.

    The `model` and what `keep` names stay granted whatever the hint, if the caller holds them.
    """
    held = kernel.tokens.inspect().grant
    hint = seed.cspace_hint if seed.cspace_hint is not None else (persona and persona.role) or None
    link = _default(kernel, held) if hint is None else _hinted(kernel, hint)
    inference = {"models": [model], "tools": ["model.generate"]} if model else {}
    kept = restriction({**(keep or {}), **inference}, time.time())
    for kind in (*_GRANTING, *inference):
        if link.HasField(kind):  # type: ignore[arg-type]
            getattr(link, kind).MergeFrom(getattr(kept, kind))
    link.hide.extend(kept.hide)
    # A hint that lists hosts lists all that it grants. An older kernel knows none of these.
    for kind in ("images", "publish", "devices") if link.HasField("net") else ():
        if getattr(held, kind).names:
            getattr(link, kind).SetInParent()
    for name in SWITCHES if link.HasField("net") else ():
        if getattr(held, name) and not getattr(link, name):
            setattr(link, name, False)
    if not (held.workspace or link.workspace):
        _drop_relative_paths(link)
    link.label = link.label or (f"agent {persona.name}" if persona else "agent")
    narrowed = kernel.with_token(kernel.token.restrict(link))
    try:
        narrowed.tokens.inspect()
    except InvalidToken as error:
        # The caller's token was good a moment ago, so unless it has just ended, it is the hint.
        if type(error) is not InvalidToken:
            raise
        raise InvalidRequest(f"cspace_hint: {error.message}") from None
    return narrowed


def register_tools_from_cspace(cspace: Kernel) -> list[Tool]:
    """The rpcs that this handle's token may call, each with its JSON schema.

    Programs and MCP tools can be too many to register, so they are left to the retriever.
    """
    return Toolbox(cspace)._describe(cspace.tools.list(check=True))


def _default(kernel: Kernel, held: Restriction) -> Restriction:
    """A worker's rights, on whatever the token's minter named. Nobody has asked for less."""
    link = _hinted(kernel, "worker")
    for kind in ("paths", "hide", "protect", "net", "secrets"):
        link.ClearField(kind)
    link.programs.names.extend(name for name in held.programs.names if name != "*")
    link.mcp.names.extend(name for name in held.mcp.names if name != "*")
    return link


def _hinted(kernel: Kernel, hint: str | Mapping[str, Any]) -> Restriction:
    terms = {"extends": hint} if isinstance(hint, str) else dict(hint)
    base = terms.pop("extends", None)
    try:
        own = restriction(terms, time.time())
        if base == INHERIT:
            return own
        link = Restriction() if base is None else kernel.tokens.template(name=base).grant
    except InvalidRequest as error:
        raise InvalidRequest(f"cspace_hint: {error.message}") from None
    for kind in terms.keys() & _REPLACED:
        link.ClearField(kind)  # type: ignore[arg-type]
    link.MergeFrom(own)
    for kind in _GRANTING:
        getattr(link, kind).SetInParent()
    return link


def _drop_relative_paths(link: Restriction) -> None:
    """With no workspace they name nothing."""
    for paths in (link.paths.read, link.paths.write):
        for path in [path for path in paths if not path.startswith("/")]:
            paths.remove(path)
    for patterns in (link.hide, link.protect):
        patterns[:] = [p for p in patterns if p.startswith("/") or "/" not in p.rstrip("/")]
