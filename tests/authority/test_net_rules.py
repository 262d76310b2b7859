"""Network rules: how they are spelled, and the laws by which they narrow."""

import itertools
import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import oxios
import strategies
from authority.test_narrowing import chain
from harness import cli
from model import reference
from oxios._shared import net_rules
from oxios._shared.net_rules import meet_rules, normal_rule
from oxios._shared.scopes import KINDS
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import decide
from oxios_policies.grant import first
from oxios_policies.origin import with_secrets
from oxios_sandbox.egress.proxy import paths

API = "api.example.com"
TYPED = [
    (f"GET {API}/repos/acme", f"GET {API}/repos/acme"),
    (f" head, get\t{API.upper()}./Repos/ ", f"GET,HEAD {API}/Repos"),
    (f"POST GET|get {API}/*", f"GET,POST {API}"),
    (f"* {API}/v1/**", f"{API}/v1"),
    (f"{API}/", API),
    (f"HTTPS://{API}", f"{API}:443"),
    (f"GET http://{API}:8080/a", f"GET {API}:8080/a"),
    (f"websocket wss://{API}/live", f"WEBSOCKET {API}:443/live"),
    ("GET *.example.com/%7ea/%2fb/é[😀]", "GET *.example.com/~a/%2Fb/%C3%A9%5B%F0%9F%98%80%5D"),
    (f"{API}/@acme%2fui", f"{API}/@acme/ui"),
    (f"{API}/it's$(a)", f"{API}/it's$(a)"),
    ("GET faß.example.com/a", "GET xn--fa-hia.example.com/a"),
    ("GET ::1/a", "GET [::1]/a"),
    ("127.0.0.1:80/8", "127.0.0.1:80/8"),
]
MISTYPED = [
    (f"{API}/a?key=hunter2", "no query"),
    (f"{API}/a#b", "or fragment"),
    (f"https://me:hunter2@{API}/", "no user or password"),
    (f"ssh://{API}", "not HTTP"),
    (f"GTE {API}", "'GTE' is not a method"),
    (f"CONNECT {API}", "not a method"),
    ("GET", "quote the whole rule"),
    ("GET /a", "with one host"),
    (f"{API} GET", "names no host"),
    (f"{API},b.example.com", "with one host"),
    (f"{API}/a b", "%20"),
    (f"{API}/100%", "%25"),
    (f"{API}/repos/*/issues", "no other wildcard"),
    *(
        (f"{API}/a/{odd}/b", "servers differ")
        for odd in ("..", "%2E", "", "c;d", "\\", "%0a", "\n")
    ),
    ("10.0.0.0/8", "block of addresses"),
    (f"{API}/{'a' * 1024}", "at most 1024"),
    ("a" * 2049, "at most 2048"),
]
lists = st.lists(strategies.net_scopes, max_size=4)
PIECES = [*"/.a@*;%é '", "//", "%2f", "%2F", "%2e", "%40", "%61", "%25", "/@a", "%c3"]
odd_paths = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda each: "/" + "".join(each))


@pytest.mark.parametrize(("text", "normal"), TYPED)
def test_what_people_type_has_one_spelling(text, normal):
    assert normal_rule(text) == normal == normal_rule(normal) == KINDS["net"].normal(normal)


@pytest.mark.parametrize(("text", "cause"), MISTYPED, ids=lambda text: text[:40])
def test_a_mistake_is_named_and_a_password_is_not_repeated(text, cause):
    with pytest.raises(oxios.InvalidRequest, match=cause) as caught:
        chain({"net": [text]})
    assert "hunter2" not in str(caught.value)


def test_a_released_caveat_keeps_a_host_that_is_named_like_a_method():
    assert first(Restriction(net={"names": ["SEARCH"]})).net == ("search",)


@given(strategies.net_scopes, strategies.net_scopes, strategies.net_scopes)
def test_meeting_is_idempotent_commutative_and_associative(a, b, c):
    assert meet_rules(a, a) == a
    ab, bc = meet_rules(a, b), meet_rules(b, c)
    assert ab == meet_rules(b, a) == (ab and normal_rule(ab))
    assert (ab and meet_rules(ab, c)) == (bc and meet_rules(a, bc))


@given(st.lists(lists, min_size=1, max_size=3))
def test_a_chain_allows_exactly_what_the_reference_does_in_any_order(steps):
    grant = chain(*({"net": rules} for rules in steps))
    assert grant.net == chain(*({"net": rules} for rules in reversed(steps))).net
    assert grant.net == chain({"net": grant.net}).net
    for request in strategies.REQUESTS:
        (method,), place, path = net_rules.parse(request)
        expected = reference.may_request(steps, method, *place.split(":"), path.split("/")[1:])
        assert (decide.requests(grant, request) is None) == expected


def test_rules_cover_together_what_none_does_alone_and_never_the_whole_host():
    held = chain({"net": ["GET a.test", "HEAD *.test", "GET,POST a.test/b"]})
    assert held.net == ("GET a.test", "HEAD *.test", "POST a.test/b")
    assert not decide.requests(held, "GET,HEAD a.test")
    assert decide.requests(held, "GET,HEAD b.test")
    every = chain({"net": [f"{method} a.test" for method in net_rules.METHODS]})
    assert decide.host(every, "a.test", 443) and not decide.reach(every, "a.test", 443)


def test_each_method_of_a_rule_counts_against_the_limit():
    rules = [f"GET,HEAD a.test/{number}" for number in range(129)]
    assert len(chain({"net": rules[1:]}).net) == 128
    with pytest.raises(ValueError, match=r"256 entries.*each method"):
        chain({"net": rules})


@given(odd_paths, st.sampled_from(["GET", "get", ""]))
def test_the_proxy_spells_a_path_as_a_rule_does_and_the_offered_rule_covers_it(path, method):
    sent = path.encode().decode("latin-1")
    assert paths.normal(sent) == net_rules.normal_url_path(path) == paths.normal(paths.normal(sent))
    offered = net_rules.rule_for(method, "a.test:443", path)
    assert normal_rule(offered) == offered
    assert paths.beneath(sent, net_rules.parse(offered).path) is not None


@pytest.mark.parametrize(
    ("secret", "rule"),
    [
        *itertools.product(["K@a.test", "K@*.test"], ["GET a.test:443/a", "get https://*.test"]),
        ("K@localhost:81", "GET 127.0.0.1/a"),
    ],
)
def test_a_secret_does_not_bring_the_whole_of_a_host_that_has_a_rule(mint, secret, rule):
    held = mint(secrets=[secret, "K@b.example"], net=[rule]).tokens.inspect().grant.net.names
    assert {*held} == {normal_rule(rule), "b.example"}


def test_a_profiles_host_is_limited_by_a_rule_that_names_it_and_by_no_other():
    def held(rule):
        return first(with_secrets(Restriction(net={"names": [rule]}), ["K@a.test"])).net

    assert held("POST a.test/v1") == ("POST a.test/v1",)
    assert held("GET *") == ("GET *", "a.test")


def test_a_holder_is_told_which_rule_it_lacks(mint):
    token = mint(net=[f"GET {API}", f"HEAD {API}"]).token
    assert token.narrow(net=f"GET,HEAD {API}/a")
    with pytest.raises(oxios.PermissionDenied, match=f"--net 'POST {API}/a'"):
        token.narrow(net=f"POST {API}/a")


def test_why_decides_a_request(home, workspace):
    def why(target):
        flags = "--json", "--net", f"GET {API}/a"
        return json.loads(cli("why", "net", target, *flags, home=home, cwd=workspace).stdout)

    assert why(f"get https://{API}/a/b?c=d")["allowed"]
    refused = why(f"PUT {API}/a/it's")
    assert shlex.split(refused["flag"]) == ["--net", f"PUT {API}:443/a/it's"]
    assert not refused["allowed"] and not why(API)["allowed"]
