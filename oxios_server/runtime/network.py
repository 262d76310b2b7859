"""Grant to egress: which hosts a sandbox may reach, and which secrets go where."""

from __future__ import annotations

import socket
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from oxios._shared import net_rules
from oxios._shared.hosts import join_host
from oxios._shared.scopes import KINDS
from oxios.errors import OxiosError
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_policies.helper import HelperGrant
from oxios_sandbox.egress import Egress, Event, Permit, Requests, Rules, Secret
from oxios_sandbox.egress.rules import Failure
from oxios_sandbox.egress.upstream import UpstreamProxy
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.inbound import Dial
from oxios_server.core.account import Account
from oxios_server.core.context import Core
from oxios_server.core.work import Work
from oxios_server.runtime.asking import Attendant
from oxios_server.runtime.helper_channel import Channel
from oxios_server.runtime.helpers import HelperPool
from oxios_server.runtime.upstream import ProxySetting

# It has no network of its own: it gets each connection from the kernel.
PROXY = HelperSpec("the proxy", "oxios_sandbox.egress.proxy.server", message_bytes=64 << 10)


def egress_for(
    grant: Grant,
    core: Core,
    account: Account,
    work: Work,
    localhost: Dial | None = None,
    attendant: Attendant | None = None,
) -> Egress:
    def open_proxy() -> AbstractContextManager[Channel]:
        return core.part(HelperPool).call(PROXY, "serve", work, "tree")

    def record(event: Event) -> None:
        facts = {"host": event.host, "port": event.port, "addresses": event.addresses}
        facts |= {"secrets": event.secrets, "reason": event.reason, "count": event.count}
        facts |= {
            "method": event.method,
            "path": event.path,
            "rule": event.rule,
            "proxy": event.proxy,
        }
        account.record(f"net.{event.kind}", **{name: fact for name, fact in facts.items() if fact})

    rules = rules_of(grant, core.secrets.value)
    if localhost:
        rules = replace(rules, hosts=(*rules.hosts, "localhost"), localhost=_for_proxy(localhost))
    if attendant:
        rules = replace(rules, hosts=(*rules.hosts, "*"), ask=partial(attendant.ask, account, work))
    if rules.secrets:
        project = f"{grant.volume or ''}:{grant.workspace}"
        rules = replace(rules, placeholder_key=core.secrets.placeholder_key(project))
    upstream = UpstreamProxy(core.part(ProxySetting).variables)
    return Egress(rules, record, open_proxy, upstream=upstream)


def _for_proxy(localhost: Dial) -> Dial:
    def dial(port: int) -> socket.socket:
        try:
            return localhost(port)
        except (SandboxError, OxiosError, OSError) as error:
            raise Failure(502, str(error)) from None

    return dial


def rules_of(grant: Grant, value: Callable[[str], str]) -> Rules:
    def permits(host: str, port: int) -> list[Permit]:
        return [Permit(rule.methods, rule.path) for rule in decide.rules_at(grant, host, port)]

    hosts = net_rules.places(grant.net)
    return Rules(
        hosts=hosts,
        allows=lambda host, port: decide.reach(grant, host, port) is None,
        secrets=secrets_of(grant, value),
        requests=None if hosts == grant.net else Requests(permits, net_rules.rule_for),
    )


def secrets_of(grant: Grant, value: Callable[[str], str]) -> tuple[Secret, ...]:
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
