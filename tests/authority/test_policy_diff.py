import itertools
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import strategies
from oxios._shared.catalog import catalog
from oxios._shared.hosts import split_host
from oxios._shared.scopes import KINDS
from oxios._shared.terms import AMOUNTS, LISTS, restriction
from oxios_policies import decide
from oxios_policies.bounds import terms_in_effect
from oxios_policies.diff import gains
from oxios_policies.grant import first
from oxios_policies.schema import PolicyFile
from oxios_server.cli import main

NAMES = ("a", "b", "ab", ".env", "[ab]")
PATHS = [
    "/".join(["/w", *parts]) for n in range(4) for parts in itertools.product(NAMES, repeat=n)
] + ["/", "/w-old"]
globs = st.sampled_from(["a", "b", "*", "**", "a*", "*b", "?", "[ab]", "[!a]*", "a?", "*]"])
patterns = st.lists(st.lists(globs, min_size=1, max_size=3).map("/".join), max_size=3)
files = st.fixed_dictionaries(
    {"write": st.just(["."]), "hide": patterns, "protect": patterns},
    optional={"read": st.lists(strategies.paths, max_size=2)},
)


def grant_of(terms):
    return first(restriction({**terms, "workspace": "/w"}, now=0))


def as_commands(grant):
    return replace(grant, read=grant.read + grant.toolchains)


def questions(new):
    for path in PATHS:
        yield lambda g, path=path: decide.path(g, path, write=False)
        yield lambda g, path=path: decide.path(g, path, write=True)
        yield lambda g, path=path: decide.path(as_commands(g), path, write=False)
    for host, port in itertools.product(strategies.HOSTS, (80, 443, 22)):
        yield lambda g, host=host, port=port: decide.host(g, host, port)
        for secret in (f"K@{host}:{port}", f"L@{host}:{port}"):
            yield lambda g, secret=secret: decide.named(g, "secrets", secret)
    for request in strategies.REQUESTS:
        yield lambda g, request=request: decide.requests(g, request)
    for name in ("ls", "git", "x.wasm", "other"):
        yield lambda g, name=name: decide.command(g, [name])
    for kind, names in {"models": ["p/m", "p/n", "q/m", "r"], "images": ["py/3", "py/2"]}.items():
        for name in names:
            yield lambda g, kind=kind, name=name: decide.named(g, kind, name)
    for name in strategies.SPACES:
        # A space is no gain to a grant that can do nothing in one.
        felt = "spaces" in terms_in_effect(new)
        yield lambda g, name=name, felt=felt: felt and decide.named(g, "spaces", name)
    for kind, names in (("publish", strategies.PORTS), ("devices", strategies.DEVICES)):
        for name in names:
            yield lambda g, kind=kind, name=name: decide.named(g, kind, name)
    yield decide.root
    yield decide.gpu
    for rpc in catalog().values():
        yield lambda g, rpc=rpc: decide.rpc(g, rpc)
    yield decide.shell


def refusal(grant, gain):
    if gain.action in ("read", "write"):
        seen = as_commands(grant) if gain.action == "read" else grant
        plain = decide.path(grant, gain.example, write=gain.action == "write")
        return plain, decide.path(seen, gain.example, write=gain.action == "write")
    if gain.action == "request":
        return (decide.requests(grant, gain.example),)
    if gain.term == "net":
        host, port = split_host(gain.example)
        return (decide.host(grant, host, int(port)),)
    return (decide.named(grant, gain.term, gain.example),)


@st.composite
def pairs(draw, terms):
    """Mostly alike, or some gain would always be found and hide a missed one."""
    old, other = draw(terms), draw(terms)
    new = dict(old)
    for term in draw(st.lists(st.sampled_from(sorted({*old, *other, "hide"})), max_size=2)):
        new.pop(term, None)
        new |= {term: other[term]} if term in other else {}
    return grant_of(old), grant_of(new)


@pytest.mark.parametrize("terms", [strategies.terms, files], ids=["any", "patterns"])
@given(data=st.data())
def test_nothing_more_is_said_only_when_it_is_so_and_each_example_is_real(terms, data):
    old, new = data.draw(pairs(terms))
    assert not list(gains(new, new))
    found = list(gains(old, new))
    if not found:
        assert not any(ask(old) and not ask(new) for ask in questions(new))
    for gain in found:
        named = gain.term in ("net", "secrets", "models", "spaces", "images")
        if (
            gain.certain
            and "clear" not in gain.action
            and (named or gain.action in ("read", "write"))
        ):
            both = zip(refusal(old, gain), refusal(new, gain), strict=True)
            assert any(before and not after for before, after in both), gain


@pytest.fixture
def policy(workspace, capsys, monkeypatch):
    """Runs `oxios policy` on files with these texts."""
    monkeypatch.chdir(workspace)

    def run(action, *texts, flags=("--json",)):
        for number, text in enumerate(texts):
            (workspace / f"{number}.toml").write_text(text)
        code = main(["policy", action, *(f"{n}.toml" for n in range(len(texts))), *flags])
        out, err = capsys.readouterr()
        return code, json.loads(out) if flags and out else out, err

    return run


# What a bound needs, to have anything to bound.
ABLE = 'exec=["argv","wasm"]\nmodels=["p/m"]\nallow=["memory:read"]\n'
BOUNDS = {"commands", "spaces", "certificates", "ttl", *AMOUNTS}
# For each key: a policy, and one that grants more.
WIDER = {
    "read": ('read=["src"]', 'read=["src-old", "src"]'),
    "write": ('read=["."]', 'write=["."]'),
    "toolchains": ('env={PATH="/"}', 'toolchains=["/opt"]\nenv={PATH="/"}'),
    "hide": ('read=["."]\nhide=["*.pem"]', 'read=["."]\nhide=["key*.pem"]'),
    "protect": ('write=["."]\nprotect=["./a"]', 'write=["."]\nprotect=["./a/b"]'),
    "exec": ("", 'exec=["wasm"]'),
    "commands": ('commands=["sh"]', ""),
    "net": ('net=["a.test:443"]', 'net=["a.test"]'),
    "secrets": ('net=["a.test"]', 'secrets=["K@a.test"]'),
    "programs": ('programs=["python"]', 'programs=["*"]'),
    "models": ('models=["p/m"]', 'models=["p/*"]'),
    "mcp": ('mcp=["s/t"]', 'mcp=["s"]'),
    "volume": ('volume="t/a"', 'volume="t"'),
    "images": ('images=["t/a"]', 'images=["t/*"]'),
    "root": ("", "root=true"),
    "gpu": ("", "gpu=true"),
    "record_changes": ('write=["."]\nrecord_changes=true', 'write=["."]'),
    "publish": ("", 'publish=["8080:80"]'),
    "devices": ("", 'devices=["/dev/full"]'),
    "allow": ("", 'allow=["cron:read"]'),
    "spaces": ('spaces=["default/a"]', ""),
    "tools": ('read=["."]\ntools=["files.read"]', 'read=["."]'),
    "certificates": (f'certificates=["sha256:{"a" * 64}"]', ""),
    "ttl": ('ttl="1h"', 'ttl="61m"'),
    **{term: (f"{term}=100", f"{term}=101") for term in AMOUNTS},
}


def test_every_key_of_a_policy_is_compared():
    inert = {"version", "description", "label", "extends", "unmask", "env", "image"}
    # tests/profiles compares these.
    inert |= {"keep_home", "home_defaults", "any_secret", "default_timeout"}
    assert WIDER.keys() == PolicyFile.model_fields.keys() - inert >= {*KINDS, *LISTS}


@pytest.mark.parametrize("term", WIDER)
def test_a_wider_policy_is_told_from_a_narrower_one(policy, term):
    narrow, wide = (ABLE * (term in BOUNDS) + text for text in WIDER[term])
    code, found, _ = policy("diff", narrow, wide)
    assert code == 1 and term in {gain["term"] for gain in found if gain["certain"]}
    assert policy("diff", wide, narrow)[:2] == (0, [])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('extends="worker"', 'extends="worker"\nunmask=[".env"]', "can read {}/.env"),
        ("max_calls=5", "", "more than 5 calls, with no bound"),
        ('secrets=["K@a.test"]', 'secrets=["K@a.test:80"]', "in clear text K@a.test:80"),
        ("ttl=5", "", "longer than 5 s"),
        ('env={A="1"}', 'env={A="2"}', "with A=2"),
        ('env={A="1"}', "", "without A"),
        ('read=["."]', 'read=["link"]', "can read /usr"),
        ('read=["."]\nhide=["./alias"]', 'read=["."]\nhide=["alias"]', "can read {}/target"),
        ('write=["."]\nprotect=["./x"]', 'write=["."]\nprotect=["x"]', "create the missing {}/x"),
        ('read=["."]\nhide=["[ab]"]', 'read=["."]\nhide=["a","b"]', "may be able to read"),
    ],
)
def test_what_is_dropped_or_reached_through_a_link_counts(policy, workspace, old, new, said):
    (workspace / "link").symlink_to("/usr")
    (workspace / "alias").symlink_to("target")
    code, out, _ = policy("diff", ABLE + old, ABLE + new, flags=())
    assert code == 1 and said.format(workspace) in out


def test_a_bound_with_nothing_to_bound_is_no_gain(policy):
    bounded = 'extends="worker"\nmemory="1G"\nmax_cpu=5\nspaces=["a"]\nenv={A="1"}\n'
    assert policy("diff", bounded + "ttl=5\nmax_calls=3\ntools=[]", "")[:2] == (0, [])
    assert policy("diff", bounded, 'extends="worker"\ntools=["files.read"]')[:2] == (0, [])
    assert policy("diff", bounded, 'extends="worker"\ntools=["exec.run"]')[0] == 1


def test_check_shows_the_grant_or_names_the_mistake(policy):
    text = 'extends="readonly"\nttl="1m"\nmax_calls=3\ntools=["files.write"]'
    code, out, err = policy("check", text, flags=())
    assert code == 0 and "60s" in out and "max_calls" in out and "tools names files.write" in err
    mistakes = {
        'reed=["."]': "did you mean 'read'",
        'read=["missing"]': "does not exist",
        "a=" + "[" * 2000: "nested too deeply",
        "processes=" + "9" * 5000: "too many digits",
    }
    for text, said in mistakes.items():
        code, _, err = policy("check", text)
        assert code == 125 and "0.toml" in err and said in err


def test_a_hidden_link_to_its_own_folder_is_not_said_to_hide_that(policy, workspace):
    (workspace / "loop").symlink_to(".")
    (workspace / "file").touch()
    assert main(["why", "--hide", "./loop", "read", "file"]) == 0
    assert main(["why", "--hide", "./file", "read", "file"]) == 1
    code, said, _ = policy("diff", "", 'read=["."]\nhide=["./loop"]', flags=())
    assert code == 1 and f"can read {workspace}" in said
