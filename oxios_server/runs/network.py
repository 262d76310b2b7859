"""Grant to egress: which hosts a sandbox may reach, and which secrets go where."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from oxios._scopes import KINDS, join_host
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_server.authority.account import Account
from oxios_server.secrets import Secrets

if TYPE_CHECKING:
    from oxios_sandbox.egress import Egress, Event


def egress_for(grant: Grant, account: Account, secrets: Secrets) -> Egress | None:
    if not grant.net:
        return None
    from oxios_sandbox.egress import Egress, Rules, Secret

    def record(event: Event) -> None:
        facts = {"host": event.host, "port": event.port, "addresses": event.addresses}
        facts |= {"secrets": event.secrets, "reason": event.reason, "count": event.count}
        account.record(f"net.{event.kind}", **{name: fact for name, fact in facts.items() if fact})

    held = [scope.split("@") for scope in grant.secrets]
    rules = Rules(
        hosts=grant.net,
        allows=lambda host, port: decide.host(grant, host, port) is None,
        secrets=tuple(Secret(name, secrets.value(name), partial(_covers, at)) for name, at in held),
    )
    return Egress(rules, record)


def _covers(scope: str, host: str, port: int) -> bool:
    return KINDS["net"].covers([scope], join_host(host, port))
