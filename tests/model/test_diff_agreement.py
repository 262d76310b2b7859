"""`policy diff` finds a gain exactly when the reference allows B something that it denies A."""

import itertools
from math import inf

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from model import reference
from model.reference import host_covers as covers
from oxios._shared.narrowing import amounts
from oxios._shared.terms import restriction
from oxios_policies.diff import gains, raised
from oxios_policies.grant import first
from oxios_sandbox.egress.vault import may_send_in_clear
from oxios_server.runtime.network import secrets_of

PATHS = [parts for depth in range(4) for parts in itertools.product("abc", repeat=depth)]
SCOPES = ["*", "*.test", "*.a.test", "a.test", "x.a.test", "localhost"]
HOSTS = ["a.test", "x.a.test", "y.a.test", "b.test", "b.org", "localhost"]
PORTS = [1, 80, 443, 8080, 9]
TOOLS = ["files.read", "files.write", "exec.run", "model.generate", "memory.list"]
DEFAULTS = {"memory": 4 << 30, "spaces": ["default"]}


REQUESTS = list(itertools.product(["GET", "POST", "PUT"], [[], ["a"], ["a", "b"]]))


def in_clear(terms, host, port):
    """Off loopback, only to a port for plain HTTP, and only if no scope leaves the port open."""
    scopes = [secret.partition("@")[2] for secret in terms.get("secrets", [])]
    sent, open_port = (any(covers(scope, host, at) for scope in scopes) for at in (port, 1))
    return sent and (host == "localhost" or (port in (80, 8080) and not open_port))


def allowed(terms):
    """All that a policy holds, and each call that it can make with how far that call can go."""
    terms = {**DEFAULTS, **terms}
    said = {term: terms[term] for term in ("hide", "protect", "exec") if term in terms}
    said["paths"] = (terms.get("read", []), terms.get("write", []))
    token = reference.Token(0, (reference.Link(said, 0),))
    held = {("exec", mode) for mode in terms.get("exec", [])}
    held |= {(term, name) for term in ("models", "allow") for name in terms.get(term, [])}
    held |= {(t, path) for t in TOOLS[:2] for path in PATHS if reference.permits(token, t, path)}
    for host, port in itertools.product(HOSTS, PORTS):
        if any(covers(each.rpartition("@")[2], host, port) for each in terms.get("secrets", [])):
            held.add(("secrets", host, port))
        for method, path in REQUESTS if "net" in terms else ():
            if reference.may_request([terms["net"]], method, host, port, path):
                held.add(("net", host, port, method, *path))
        if in_clear(terms, host, port):
            held.add(("clear", host, port))

    names = terms.get("commands", ["ls", "cc", "vi", "a.wasm", "b.wasm"])
    modes = {name: "wasm" if name.endswith(".wasm") else "argv" for name in names}
    modes |= {} if "commands" in terms else {"a | b": "shell"}
    calls = {}
    for name, mode in modes.items():
        if reference.holds(token, "exec", mode):
            bounds = ["memory", "timeout", "max_cpu", *["fuel"] * (mode == "wasm")]
            calls["exec.run", name] = bounds
    if any(said["paths"]):
        calls["files.read",] = []
    if terms.get("write"):
        calls["files.write",] = []
    if terms.get("models"):
        calls["model.generate",] = ["max_model_tokens"]
    if terms.get("allow"):
        calls |= {("memory.list", space): [] for space in terms["spaces"]}
    for call, bounds in calls.items():
        if call[0] in terms.get("tools", TOOLS):
            held.add(call)
            for bound in ("ttl", "max_calls", *bounds):
                held |= {(call, bound, n) for n in (1, 2, 3, 5 << 30) if n <= terms.get(bound, inf)}
    return held


def link_of(terms):
    paths = terms.keys() & {"read", "write", "hide", "protect"}
    spelled = {term: ["/".join(["/w", *path]) for path in terms[term]] for term in paths}
    return restriction({**terms, **spelled, "workspace": "/w"}, now=0)


def diff(a, b):
    old, new = link_of(a), link_of(b)
    spending = raised("budget", amounts(old.budget), amounts(new.budget), first(new))
    return [*gains(first(old), first(new)), *spending]


def some(items, least=0):
    return st.lists(st.sampled_from(items), min_size=least, max_size=3, unique=True)


places = [scope + port for scope in SCOPES for port in ("", ":1", ":80", ":443", ":8080")]
rules = some(
    [f"{m}a.test{p}" for m in ("", "GET ", "POST ", "GET,POST ") for p in ("", "/a", "/a/b")]
)
roots, masks = some([(), ("a",), ("b",)]), some([("a", "a"), ("a", "b"), ("b", "a")])
secrets = some([f"K@{place}" for place in places])
bounds = ("ttl", "memory", "timeout", "fuel", "max_calls", "max_cpu", "max_model_tokens")
TERMS = {
    "read": roots,
    "write": roots,
    "hide": masks,
    "exec": some(["argv", "shell", "wasm"]),
    "commands": some(["ls", "cc", "a.wasm"], least=1),
    "net": some(places) | rules,
    "secrets": secrets,
    "models": some(["p/m"]),
    "allow": some(["memory:read"]),
    "spaces": some(["default", "team"], least=1),
    "tools": some(TOOLS),
    **dict.fromkeys(bounds, st.integers(1, 2)),
}
policies = st.fixed_dictionaries({}, optional=TERMS)


@st.composite
def pairs(draw):
    """Mostly alike, or some gain would always be found and hide a missed one."""
    old = draw(policies)
    new = dict(old)
    for term in draw(st.lists(st.sampled_from(sorted(TERMS)), min_size=1, max_size=3)):
        new.pop(term, None)
        new |= {term: draw(TERMS[term])} if draw(st.booleans()) else {}
    return old, new


def agree(a, b):
    more, found = allowed(b) - allowed(a), diff(a, b)
    # The reference knows only some of the tools that a dropped filter lets through.
    unknown = [gain for gain in found if gain.term == "tools" and "tools" not in b]
    assert bool(found) >= bool(more), more
    assert bool(more) or found == unknown
    for gain in found:
        if gain.term in bounds:
            assert any(gain.term in fact for fact in more), gain
    clear = any(fact[0] == "clear" and fact[1] != "localhost" for fact in more)
    assert clear == any("clear" in gain.action for gain in found)


@settings(max_examples=300)
@given(pairs())
@example(({"exec": ["argv"], "memory": 1, "max_cpu": 1, "ttl": 1, "tools": []}, {}))
@example(({"read": [()], "memory": 1, "commands": ["ls"]}, {"read": [()]}))
@example(({"net": ["GET a.test", "POST a.test"]}, {"net": ["GET,POST a.test/a"]}))
@example(({"net": ["GET,POST a.test"]}, {"net": ["a.test/a"]}))
@example(({"exec": ["argv"], "fuel": 1}, {"exec": ["argv"]}))
@example(({"exec": ["wasm"], "fuel": 1}, {"exec": ["wasm"]}))
def test_a_gain_is_reported_exactly_when_there_is_one(pair):
    agree(*pair)


@given(policies)
def test_an_empty_policy_gains_nothing(terms):
    assert diff(terms, {}) == []


@given(secrets, secrets)
@example(["K@localhost"], ["K@localhost:80"])
@example(["K@a.test:1", "K@a.test:80"], ["K@a.test:80"])
@example(["K@*.test:80", "K@x.a.test"], ["K@*.test:80"])
def test_secrets_in_clear_text_are_counted(a, b):
    agree({"secrets": a}, {"secrets": b})


@pytest.mark.parametrize("place", places)
def test_the_reference_sends_in_clear_where_the_proxy_does(place):
    terms = {"secrets": [f"K@{place}", "K@x.a.test:80"]}
    held = secrets_of(first(link_of(terms)), lambda name: "dummy")
    for host, port in itertools.product(HOSTS, PORTS):
        address = "127.0.0.1" if host == "localhost" else "192.0.2.1"
        sent = (s.applies(host, port) and may_send_in_clear(s, host, port, address) for s in held)
        assert any(sent) == in_clear(terms, host, port)
