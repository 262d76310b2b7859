"""The grant of a helper: a sandbox that the kernel starts to serve a caller.

The law, which a property test checks: a helper is allowed nothing that its caller is not, but for
reading its own installation. It starts with nothing, so a new kind of resource is withheld from
every helper until it is named here.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from oxios_policies.grant import Grant

Need = Literal["files", "hosts", "secrets", "toolchains"]
# What a need takes from the caller. Each power goes together with what holds it back.
_FIELDS: dict[Need, tuple[str, ...]] = {
    "files": ("read", "volume", "hide", "aliases"),
    "hosts": ("net",),
    "secrets": ("secrets", "minted_secrets"),
    "toolchains": ("toolchains", "hide", "aliases", "env", "home_files"),
}


@dataclass(frozen=True)
class HelperGrant(Grant):
    # The caller's secrets that it may not send. They are still taken out of replies.
    withheld_secrets: tuple[str, ...] = ()


def helper_grant(
    caller: Grant,
    *needs: Need,
    installation: Iterable[str] = (),
    limits: Mapping[str, float] | None = None,
) -> HelperGrant:
    """It never writes. Only a helper with no `needs` may be given `limits` of its own."""
    if needs and limits is not None:
        raise ValueError("a helper that holds anything of its caller's has its caller's limits")
    fields: dict[str, Any] = {
        name: getattr(caller, name) for need in needs for name in _FIELDS[need]
    }
    fields["toolchains"] = (*fields.get("toolchains", ()), *installation)
    if "hosts" in needs and "secrets" not in needs:
        fields["withheld_secrets"] = caller.secrets
    return HelperGrant(
        **fields, limits=caller.limits if limits is None else limits, expires_at=caller.expires_at
    )


def with_installation(caller: Grant, paths: Iterable[str], aliases: Mapping[str, str]) -> Grant:
    """For the operator's own server, which acts as the caller and may also read `paths`."""
    toolchains = (*caller.toolchains, *paths)
    return replace(caller, toolchains=toolchains, aliases={**aliases, **caller.aliases})
