"""The TypeScript and Go examples, built from today's protos and run against a real kernel."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

import oxios
from clients.supplies import ROOT, once, run
from remote.kit import Authority, tls_server, variables

# A first build of gRPC for Go is slow on a busy machine.
pytestmark = pytest.mark.timeout(600)


@dataclass
class Example:
    language: str
    needs: tuple[str, ...]
    build: tuple[str, ...]
    start: str
    test: str
    # Matches one passed vector in the output of `test`.
    passed: str


EXAMPLES = [
    Example(
        "TypeScript",
        needs=("npm",),
        build=("npm ci --prefer-offline --no-audit --no-fund", "npm run build"),
        start="node dist/main.js",
        test="npm test",
        passed=r"(?:^ok \d+ -|^✔) \w+: ",
    ),
    Example(
        "Go",
        needs=("go", "make", "protoc", "protoc-gen-go", "protoc-gen-go-grpc"),
        build=("make",),
        start="build/client",
        test="make test",
        passed=r"--- PASS: TestVectors/",
    ),
]


@pytest.fixture(scope="module", params=EXAMPLES, ids=lambda example: example.language)
def example(request):
    if missing := [name for name in request.param.needs if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if request.param.language == "Go" and not Path("/usr/share/gocode").exists():
        pytest.skip("needs the Debian packages in examples/go/Makefile")
    return request.param


@pytest.fixture(scope="module")
def built(example, tmp_path_factory):
    where = f"examples/{example.language.lower()}"

    def build(copy):
        outputs = shutil.ignore_patterns("node_modules", "gen", "dist", "build")
        for part in (where, "proto", "docs"):
            shutil.copytree(ROOT / part, copy / part, ignore=outputs)
        for command in example.build:
            run(*command.split(), cwd=copy / where)

    return once(tmp_path_factory, example.language, build) / where


@pytest.fixture
def start(example, built, server):
    def client(token, address=server.address, **more):
        env = {**os.environ, "OXIOS_ADDRESS": address, "OXIOS_TOKEN": token, **more}
        return subprocess.run(
            example.start.split(), cwd=built, env=env, capture_output=True, text=True, timeout=120
        )

    return client


def test_it_runs_streams_narrows_and_reads_a_refusal(example, start, kernel):
    done = start(kernel.token.reveal())
    assert (done.returncode, done.stderr) == (0, "")
    [narrowed] = [link for link in kernel.tokens.tree().links if link.parent_id == kernel.token.id]
    assert done.stdout.splitlines() == [
        "hello",
        "who?",
        f"hi, {example.language}",
        "exit code 0",
        f"narrowed to {narrowed.id}",
        "no shell needed",
        "refused: PERMISSION_DENIED, needs --exec shell",
    ]
    link = narrowed.restriction
    assert (link.label, link.paths.read, link.paths.write) == ("reviewer", ["."], [])
    assert link.HasField("expires_at")
    assert (link.budget.calls, narrowed.spent.calls) == (10, 1)


def test_it_tells_a_revoked_token_from_a_refused_stream(start, kernel):
    done = start(kernel.narrow(exec=["argv"]).token.reveal())
    assert (done.returncode, done.stdout) == (1, "hello\n")
    assert done.stderr.startswith("PERMISSION_DENIED: ")
    kernel.tokens.revoke(id=kernel.token.id)
    done = start(kernel.token.reveal())
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("TOKEN_REVOKED: ")


def test_it_speaks_mutual_tls_with_a_bound_token(start, home, workspace):
    authority = Authority(home.parent)
    alice, bob = authority.issue("alice"), authority.issue("bob")
    doubting = {**alice, "ca": Authority(home.parent, "other").issue("carol")["ca"]}
    with tls_server(home, authority, mutual=True) as server:
        bound = server.mint(workspace=workspace, certificates=[oxios.fingerprint(alice["cert"])])
        holder, thief, doubter = (
            start(bound.token.reveal(), server.tls, **variables(who))
            for who in (alice, bob, doubting)
        )
    assert holder.returncode == 0, holder.stderr
    assert holder.stdout.endswith("refused: PERMISSION_DENIED, needs --exec shell\n")
    assert (thief.returncode, thief.stdout) == (doubter.returncode, doubter.stdout) == (1, "")
    assert "INVALID_TOKEN: " in thief.stderr
    assert "certificate" in doubter.stderr


def test_it_names_a_bad_token_and_a_missing_kernel(start, kernel, tmp_path):
    for done, cause in [
        (start(kernel.token.reveal()[:-8]), "the token is malformed"),
        (start(kernel.token.reveal(), address=""), "set OXIOS_ADDRESS"),
        (start(kernel.token.reveal(), address=f"unix:{tmp_path}/none"), "unavailable"),
    ]:
        assert done.returncode == 1
        assert cause.lower() in done.stderr.lower()
        assert "oxios_cap_" not in done.stderr


def test_it_passes_every_token_vector(example, built):
    vectors = json.loads((ROOT / "docs/token-vectors.json").read_bytes())
    count = sum(len(vectors[kind]) for kind in ("valid", "narrowing", "malformed", "forged"))
    said = run(*example.test.split(), cwd=built)
    assert len(re.findall(example.passed, said, re.MULTILINE)) == count


def test_the_lock_file_names_no_registry():
    packages = json.loads((ROOT / "examples/typescript/package-lock.json").read_bytes())["packages"]
    assert all("integrity" in entry for name, entry in packages.items() if name)
    assert not any("resolved" in entry for entry in packages.values())
