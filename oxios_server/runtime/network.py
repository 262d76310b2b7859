"""Grant to egress: which hosts a sandbox may reach, and which secrets go where."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from oxios._shared.scopes import KINDS, join_host
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_policies.helper import HelperGrant
from oxios_server.core.account import Account
from oxios_server.core.secrets import Secrets

if TYPE_CHECKING:
    from oxios_sandbox.egress import Egress, Event, Secret


def egress_for(grant: Grant, account: Account, secrets: Secrets) -> Egress | None:
    if not grant.net:
        return None
    from oxios_sandbox.egress import Egress, Rules

    def record(event: Event) -> None:
        facts = {"host": event.host, "port": event.port, "addresses": event.addresses}
        facts |= {"secrets": event.secrets, "reason": event.reason, "count": event.count}
        account.record(f"net.{event.kind}", **{name: fact for name, fact in facts.items() if fact})

    rules = Rules(
        hosts=grant.net,
        allows=lambda host, port: decide.host(grant, host, port) is None,
        secrets=secrets_of(grant, secrets.value),
    )
    return Egress(rules, record)


def secrets_of(grant: Grant, value: Callable[[str], str]) -> tuple[Secret, ...]:
    from oxios_sandbox.egress import Secret

    withheld = grant.withheld_secrets if isinstance(grant, HelperGrant) else ()
    held = ((scope.partition("@")[0], scope) for scope in (*grant.secrets, *withheld))
    return tuple(
        Secret(
            name,
            value(name),
            partial(_covers, (scope,), name),
            partial(_covers, grant.minted_secrets, name),
            withheld=scope in withheld,
        )
        for name, scope in held
    )


def _covers(scopes: tuple[str, ...], name: str, host: str, port: int) -> bool:
    return KINDS["secrets"].covers(scopes, f"{name}@{join_host(host, port)}")
