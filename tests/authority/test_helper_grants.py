"""What the sandboxes that the kernel starts for a caller may do."""

import itertools
import re
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import oxios_server
import strategies
from oxios._shared.terms import restriction
from oxios_policies import decide
from oxios_policies.aliases import widened
from oxios_policies.grant import DEFAULT_LIMITS, Grant, effective
from oxios_policies.helper import Need, helper_grant
from oxios_policies.patterns import within_any
from oxios_sandbox.egress.vault import may_send_in_clear
from oxios_server.runtime.network import secrets_of

NEEDS = get_args(Need)
PATHS = [
    "/".join(["/w", *parts])
    for depth in (0, 1, 2)
    for parts in itertools.product(strategies.NAMES, repeat=depth)
]
PLACES = list(itertools.product(strategies.HOSTS, (80, 443)))


def links(*terms):
    return [restriction({"workspace": "/w", **each}, now=0) for each in terms]


def powers(grant):
    """What a sandbox made from this grant can do."""
    found = {("connect", at) for at in PLACES if not decide.host(grant, *at)}
    for path in PATHS:
        if not any(pattern.covers(path) for pattern in grant.hide):
            found |= {("read", path)} if within_any(path, grant.read + grant.toolchains) else set()
        found |= set() if decide.path(grant, path, write=True) else {("write", path)}
    for secret, at in itertools.product(secrets_of(grant, lambda name: "value"), PLACES):
        if secret.applies(*at) and not secret.withheld:
            found.add(("send", secret.name, at))
            if may_send_in_clear(secret, *at, "192.0.2.1"):
                found.add(("send in clear", secret.name, at))
    return found


def scrubbed(grant):
    secrets = secrets_of(grant, lambda name: "value")
    return {(secret.name, at) for secret in secrets for at in PLACES if secret.applies(*at)}


@given(strategies.chains, st.sets(st.sampled_from(NEEDS)))
@example(links({"secrets": ["K@a.test"]}, {"secrets": ["K@a.test:80"]}), set(NEEDS))
@example(links({"toolchains": ["/w/a"], "hide": ["a/b"]}), {"toolchains"})
@example(links({"read": ["/w"], "hide": [".env"]}), {"files"})
def test_a_helper_is_allowed_nothing_that_its_caller_is_not(chain, needs):
    caller = effective(chain)
    helper = helper_grant(caller, *needs, installation=["/opt/own"])
    assert powers(helper) <= powers(caller)
    assert (helper.limits, helper.write, helper.owner) == (caller.limits, (), False)
    assert (helper.images, helper.root) == ((), False)
    assert "hosts" not in needs or scrubbed(helper) == scrubbed(caller)


@given(strategies.chains)
def test_a_helper_that_needs_everything_lacks_only_writing(chain):
    caller = effective(chain)
    kept = {power for power in powers(caller) if power[0] != "write"}
    assert powers(helper_grant(caller, *NEEDS)) == kept


def test_only_a_helper_with_nothing_of_its_callers_has_other_limits():
    assert helper_grant(Grant(), limits=DEFAULT_LIMITS).limits == DEFAULT_LIMITS
    with pytest.raises(ValueError, match="limits"):
        helper_grant(Grant(), "hosts", limits=DEFAULT_LIMITS)


def test_a_secret_that_was_not_minted_for_a_plain_port_is_never_sent_in_clear():
    wanted = {"secrets": ["K@a.test:80"]}
    in_clear = ("send in clear", "K", ("a.test", 80))
    assert in_clear in powers(effective(links(wanted)))
    assert in_clear not in powers(Grant(secrets=("K@a.test:80",)))
    added, asker = restriction({**wanted, "ttl": 9}, now=0), effective(links({}))
    for minted, allowed in ((["K@a.test"], False), (["K@*:80"], True)):
        approver = effective([*links({"secrets": minted}), added])
        assert (in_clear in powers(widened(asker, added, approver))) == allowed
    assert in_clear in powers(widened(asker, added, Grant(owner=True)))


def test_the_server_builds_no_grant():
    built = re.compile(r"\bGrant\(|\breplace\([\w.]*grant\b")
    sources = Path(oxios_server.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if built.search(path.read_text())] == []
