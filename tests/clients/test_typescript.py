"""clients/typescript: built from today's protos, packed, installed elsewhere and run."""

import json
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxios
from authority.test_net_rules import MISTYPED, TYPED
from clients.supplies import ROOT, once, run
from oxios._shared.terms import Terms
from oxios.testing import grants
from remote.kit import Authority, tls_server, variables

pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
QUIETLY = ("--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts")
# Narrows each token by each list of terms in turn.
NARROW = """
import { readFileSync } from "node:fs";
import { Token } from "oxios";
const narrow = ([text, steps]) => {
  try {
    return steps.reduce((token, terms) => token.narrow(terms), Token.parse(text)).reveal();
  } catch (error) {
    return error.name;
  }
};
console.log(JSON.stringify(JSON.parse(readFileSync(0)).map(narrow)));
"""
# For each term: values that the tokens below hold, that they do not, and that are malformed.
SAMPLES = {
    "label": ["é"],
    "workspace": ["src", "/"],
    "volume": ["", "t", "t/acme", "t-old", "Bad"],
    "read": [["src/../a"], "/workspace/a", [""], ["//"]],
    "write": [[], ["."], ["/etc"]],
    "toolchains": [[], ["/opt"]],
    "hide": ["*.key"],
    "protect": [["./a"]],
    "exec": [["argv", "argv"], "sh"],
    "commands": [["ls"], [""]],
    "net": [
        *(text for text, _ in (*TYPED, *MISTYPED)),
        *("API.Example.com.:0443", "faß.example.com", "example.com", "*.a.example.com", "*"),
        *(
            "127.0.0.1:80",
            "::1",
            "[0::1]:8",
            "a.localhost",
            "http://a",
            "a:0",
            "a:",
            "1.2.3",
            "é/a",
        ),
    ],
    "secrets": ["KEY@api.example.com:443", "KEY@other.test", "value"],
    "programs": ["python", "a*"],
    "models": ["lab/small", "other/*"],
    "mcp": ["tools", "tools/one", "*"],
    "images": ["team/a", "debian"],
    "image": ["team/b"],
    "root": [True, False, "yes"],
    "gpu": [True, False],
    "record_changes": [True, False, 1],
    "publish": ["8080:3000", "080", "127.0.0.1:80:80", "localhost:80", "0.0.0.0:1:1", "0:1", ""],
    "devices": ["/dev/dri/card0", "/dev/dri/../kvm/", "/dev", "dev/kvm", "/dev/../etc"],
    "allow": ["web:read", "memory:write", "nope:read", "web"],
    "spaces": ["default/a", "*", "A"],
    "tools": [["exec_run", "code.stream", "code_create_context"], "nope"],
    "certificates": ["AB:" * 31 + "AB", "sha256:00"],
    "ttl": ["10m", "2h", 0, "soon"],
    "memory": ["1.5GiB", "3g", 4096, "0"],
    "timeout": ["1m30s", 0.5, -1],
    "cpu": ["500ms"],
    "processes": [0, 1.5],
    "output": ["1k"],
    "scratch": ["2 MB"],
    "disk": ["1M", "2G"],
    "fuel": [10**15],
    "max_calls": [0, 10**6],
    "max_cpu": ["1d"],
    "max_model_tokens": [5],
    "max_concurrent_runs": [2, -1],
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`user` is a project with the tarball installed, and `repo` has what it was made from."""

    def build(top):
        outputs = shutil.ignore_patterns("node_modules", "gen", "dist", "*.tgz")
        for part in ("clients/typescript", "proto", "docs"):
            shutil.copytree(ROOT / part, top / "repo" / part, ignore=outputs)
        package, user = top / "repo/clients/typescript", top / "user"
        run("npm", "ci", *QUIETLY, cwd=package)
        run("npm", "pack", "--pack-destination", top, cwd=package)
        shutil.copytree(package / "test", user)
        (user / "package.json").write_text('{"type": "module"}')
        run("npm", "install", *QUIETLY, *top.glob("*.tgz"), cwd=user)
        options = "--strict --module nodenext --target es2022 --skipLibCheck false"
        run(package / "node_modules/.bin/tsc", *options.split(), "user.ts", cwd=user)

    return once(tmp_path_factory, "typescript", build)


@pytest.fixture
def node(built, server):
    def start(handle, *arguments, input=None, **env):
        token = handle.token.reveal()
        env = {**os.environ, "OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": token, **env}
        options = {"capture_output": True, "text": True, "timeout": 120, "input": input}
        return subprocess.run(["node", *arguments], cwd=built / "user", env=env, **options)

    return start


def test_a_users_program_type_checks_and_runs(node, kernel):
    done = node(kernel, "user.js")
    assert (done.stdout, done.stderr) == ("hello\nneeds --exec shell\nPIPED\n0 left\n", "")


def test_the_stubs_and_the_sandbox_object_work_on_a_real_kernel(node, kernel):
    done = node(kernel, "--test-reporter=tap", "kernel.test.js")
    assert done.returncode == 0 and re.search(r"^# pass [1-9]", done.stdout, re.M), done.stdout


def test_it_passes_every_token_vector(built):
    vectors = json.loads((ROOT / "docs/token-vectors.json").read_bytes())
    kinds = "valid", "narrowing", "rules", "malformed", "forged"
    count = sum(len(vectors[kind]) for kind in kinds)
    said = run("npm", "test", cwd=built / "repo/clients/typescript")
    assert len(re.findall(r"(?:^ok \d+ -|^✔) \w+: ", said, re.MULTILINE)) == count


def test_it_narrows_as_python_does_and_the_kernel_agrees(node, server, mint):
    assert SAMPLES.keys() == Terms.__annotations__.keys(), "give clients/typescript the new term"
    held = {"net": ["*.example.com", "127.0.0.1", "[::1]"], "secrets": "KEY@*.example.com"}
    held |= {"models": "lab/*", "mcp": "tools", "images": "team/*", "ttl": "1h", "memory": "2G"}
    tenant = mint(**held, volume="t", workspace=".", root=True, disk="1G", max_calls=10**5)
    tokens = [mint(**held).token, tenant.token, tenant.token.narrow(volume="", root=False)]
    cases = [
        (token, [{term: value}]) for token in tokens for term in SAMPLES for value in SAMPLES[term]
    ]

    @settings(max_examples=60)
    @given(st.lists(grants().map(lambda terms: {**terms, "ttl": None}), max_size=3))
    def collect(steps):
        few = [dict(list(terms.items())[:2]) for terms in steps]
        cases.append((tokens[0], few))

    collect()
    asked = json.dumps([(token.reveal(), steps) for token, steps in cases])
    done = node(tenant, "--input-type=module", "-e", NARROW, input=asked)
    for (token, steps), theirs in zip(cases, json.loads(done.stdout), strict=True):
        try:
            for terms in steps:
                token = token.narrow(**terms)
        except oxios.OxiosError as error:
            assert theirs == type(error).__name__, steps
            continue
        assert theirs.startswith("oxios_cap_"), steps
        if not any("certificates" in terms for terms in steps):
            found = [server.owner.with_token(each).tokens.inspect() for each in (token, theirs)]
            for each in found:
                each.grant.ClearField("expires_at")
            assert found[0].grant == found[1].grant, steps
        links = [each._links[-1] for each in (token, oxios.Token(theirs))]
        assert abs(links[0].expires_at.seconds - links[1].expires_at.seconds) < 120
        assert (links[0].budget, links[0].certificates) == (links[1].budget, links[1].certificates)


def test_it_speaks_mutual_tls_with_a_bound_token(node, home, workspace):
    authority = Authority(home.parent)
    alice, bob = authority.issue("alice"), authority.issue("bob")
    doubting = {**alice, "ca": Authority(home.parent, "other").issue("carol")["ca"]}
    people = (alice, {**alice, "name": "no.test"}, bob, doubting)
    with tls_server(home, authority, mutual=True) as server:
        bound = server.mint(workspace=workspace, certificates=[oxios.fingerprint(alice["cert"])])
        holder, misnamed, thief, doubter = (
            node(bound, "user.js", OXIOS_ADDRESS=server.tls, **variables(who)) for who in people
        )
    assert holder.stdout == "hello\nneeds --exec shell\nPIPED\n0 left\n"
    assert "InvalidToken: " in thief.stderr
    for refused in (misnamed, doubter):
        assert re.search("Unavailable: .*cert", refused.stderr), refused.stderr


def test_the_lock_file_names_no_registry():
    packages = json.loads((ROOT / "clients/typescript/package-lock.json").read_bytes())["packages"]
    assert all("integrity" in entry for name, entry in packages.items() if name)
    assert not any("resolved" in entry for entry in packages.values())
