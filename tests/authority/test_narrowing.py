"""The laws of narrowing."""

import itertools

import pytest
from hypothesis import given

import strategies
from oxios._shared.catalog import catalog
from oxios._shared.hosts import normal_host
from oxios._shared.narrowing import excess, held_by
from oxios._shared.scopes import KINDS
from oxios._shared.terms import restriction
from oxios.v1.grant_pb2 import Origin, Restriction
from oxios_policies import decide
from oxios_policies.grant import effective, first, narrow
from oxios_sandbox.egress.vault import may_send_in_clear
from oxios_server.runtime.network import secrets_of

PATHS = ["/", "/w", "/w-old"] + [
    "/".join(["/w", *parts])
    for n in (1, 2)
    for parts in itertools.product(strategies.NAMES, repeat=n)
]


def allowed(grant):
    """Everything in the small world that a grant lets its holder do."""
    hosts = list(itertools.product(strategies.HOSTS, (80, 443, 22)))
    decisions = {
        **{("read", p): decide.path(grant, p, write=False) for p in PATHS},
        **{("write", p): decide.path(grant, p, write=True) for p in PATHS},
        **{("net", at): decide.host(grant, *at) for at in hosts},
        **{("request", each): decide.requests(grant, each) for each in strategies.REQUESTS},
        **{("run", c): decide.command(grant, [c]) for c in ("ls", "git", "rm", "x.wasm")},
        **{("model", m): decide.named(grant, "models", m) for m in ("p/m", "p/n", "q/m")},
        **{("space", s): decide.named(grant, "spaces", s) for s in strategies.SPACES},
        **{("call", name): decide.rpc(grant, rpc) for name, rpc in catalog().items()},
        **{("image", i): decide.named(grant, "images", i) for i in ("py/3", "py/2", "debian")},
        **{("publish", p): decide.named(grant, "publish", p) for p in strategies.PORTS},
        **{("device", d): decide.named(grant, "devices", d) for d in strategies.DEVICES},
        ("root", ""): decide.root(grant),
        ("gpu", ""): decide.gpu(grant),
        ("go unrecorded", ""): grant.record_changes or None,
        ("shell", ""): decide.shell(grant),
    }
    return {
        *(action for action, refusal in decisions.items() if refusal is None),
        *(("toolchain", p) for p in PATHS if KINDS["toolchains"].covers(grant.toolchains, p)),
        *(("allow", right) for right in grant.allow),
        *(
            ("secret", scope)
            for scope in (f"{name}@{host}:{port}" for name in "KL" for host, port in hosts)
            if KINDS["secrets"].covers(grant.secrets, scope)
        ),
    }


def chain(*terms):
    return effective([restriction(each, now=0) for each in terms])


@given(strategies.chains, strategies.links)
def test_narrowing_never_widens(links, link):
    before = effective(links)
    after = narrow(before, link)
    assert allowed(after) <= allowed(before)
    assert all(after.limits[name] <= most for name, most in before.limits.items())
    assert before.expires_at is None or after.expires_at <= before.expires_at


@given(strategies.first_links, strategies.first_links)
def test_narrowing_keeps_what_both_sides_allow(held, asked):
    # In a later link a floating pattern starts from the held folders, and so may cover more.
    for masks in (asked.hide, asked.protect):
        masks[:] = [text for text in masks if "/" in text]
    both = allowed(first(held)) & allowed(first(asked))
    # An rpc asks only that some resource be held, and the two may hold different ones.
    assert {action for action in both if action[0] != "call"} <= allowed(narrow(first(held), asked))


@given(strategies.chains)
def test_a_link_that_says_nothing_changes_nothing(links):
    assert narrow(effective(links), Restriction()) == effective(links)


@given(strategies.chains, strategies.links)
def test_the_client_reports_excess_exactly_when_the_kernel_would_drop_something(links, link):
    for field in ("limits", "expires_at"):
        link.ClearField(field)
    after = narrow(effective(links), link)
    link.workspace = after.workspace
    wanted = first(link)
    named = [field.name for field, _ in link.ListFields() if field.name in KINDS]
    named += filter(link.HasField, ("root", "gpu"))
    named += ["read", "write"] if link.HasField("paths") else []
    dropped = any(getattr(after, kind) != getattr(wanted, kind) for kind in named)
    assert bool(list(excess(held_by(links), links, link))) == dropped


def test_the_first_link_grants_only_what_it_names():
    calls = {name for kind, name in allowed(chain({})) if kind == "call"}
    spaces = {("space", "default"), ("space", "default/a"), ("go unrecorded", "")}
    assert allowed(chain({})) == {("call", name) for name in calls} | spaces
    assert not any(catalog()[name].listed for name in calls)


def test_an_empty_list_means_none_and_a_missing_one_means_unchanged():
    held = {"net": ["a.test"], "exec": ["argv"]}
    assert chain(held, {"net": []}).net == ()
    assert chain(held, {"net": []}).exec == ("argv",)


def test_a_token_minted_for_a_space_is_not_in_the_default_one():
    assert chain({"spaces": ["a"]}).spaces == ("a",)
    assert chain({"spaces": ["a"]}, {"spaces": ["default", "a-old", "a/b"]}).spaces == ("a/b",)
    assert chain({}, {"spaces": ["*"]}).spaces == ("default",)
    assert chain({"spaces": []}).spaces == ()


@pytest.mark.parametrize("text", ["", "A", "a/", "/a", "a//b", "a/..", "a/*", "a\n", "a" * 129])
def test_a_space_has_one_spelling(text):
    with pytest.raises(ValueError, match="is not a space"):
        KINDS["spaces"].normal(text)


def test_paths_compare_by_component():
    assert chain({"read": ["/srv/proj"]}, {"read": ["/srv/proj-old"]}).read == ()
    assert chain({"read": ["/srv/proj"]}, {"read": ["/srv/proj/old"]}).read == ("/srv/proj/old",)


@pytest.mark.parametrize("later", [{"read": ["/w/keys/old"]}, {"workspace": "/w/keys"}])
def test_a_later_link_cannot_step_inside_a_hidden_folder(later):
    held = {"workspace": "/w", "read": ["."]}
    assert decide.path(chain(held, later), "/w/keys/old/id", write=False) is None
    assert decide.path(chain({**held, "hide": ["keys"]}, later), "/w/keys/old/id", write=False)


@pytest.mark.parametrize("host", ["127.0.0.1", "10.0.0.1", "[::1]", "localhost", "a.localhost"])
def test_no_wildcard_narrows_to_an_address(host):
    assert chain({"net": ["*"]}, {"net": [host]}).net == ()
    assert chain({"net": ["*", host]}, {"net": [host]}).net == (host,)


def test_any_further_link_ends_ownership_and_none_can_claim_it():
    owner = Restriction(origin=Origin(owner=True))
    assert effective([owner]).owner
    assert not effective([owner, Restriction()]).owner
    with pytest.raises(ValueError, match="only the first link"):
        effective([Restriction(), owner])


@pytest.mark.parametrize(
    ("text", "normal"),
    [("Example.COM.:0443", "example.com:443"), ("bücher.de", "xn--bcher-kva.de"), ("::1", "[::1]")],
)
def test_hosts_have_one_spelling(text, normal):
    assert normal_host(text) == normal


@pytest.mark.parametrize(
    "text",
    ["", "https://a.test", "a.test:0", "a.test:", "a*.test", "0x7f.1", "2130706433", "u@a.test"],
)
def test_what_is_not_a_host_is_refused(text):
    with pytest.raises(ValueError, match="HOST"):
        normal_host(text)


def test_narrowing_a_secret_to_port_80_does_not_let_it_travel_in_clear_text():
    def in_clear(*scopes):
        grant = effective([restriction({"secrets": [scope]}, now=0) for scope in scopes])
        (secret,) = secrets_of(grant, lambda name: "value")
        return may_send_in_clear(secret, "a.test", 80, "192.0.2.1")

    assert not in_clear("K@a.test", "K@a.test:80")
    assert in_clear("K@a.test:80") and in_clear("K@*.test:80", "K@a.test")
