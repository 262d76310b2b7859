"""The Go example, built from today's protos and run against a real kernel."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import oxios
from clients.supplies import ROOT, once, run
from remote.kit import Authority, tls_server, variables

# A first build of gRPC for Go is slow on a busy machine.
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    needs = ("go", "make", "protoc", "protoc-gen-go", "protoc-gen-go-grpc")
    if missing := [name for name in needs if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if not Path("/usr/share/gocode").exists():
        pytest.skip("needs the Debian packages in examples/go/Makefile")

    def build(copy):
        for part in ("examples/go", "proto", "docs"):
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("build"))
        run("make", cwd=copy / "examples/go")

    return once(tmp_path_factory, "Go", build) / "examples/go"


@pytest.fixture
def start(built, server):
    def client(token, address=server.address, **more):
        env = {**os.environ, "OXIOS_ADDRESS": address, "OXIOS_TOKEN": token, **more}
        return subprocess.run(
            ["build/client"], cwd=built, env=env, capture_output=True, text=True, timeout=120
        )

    return client


def test_it_runs_streams_narrows_and_reads_a_refusal(start, kernel):
    done = start(kernel.token.reveal())
    assert (done.returncode, done.stderr) == (0, "")
    [narrowed] = [link for link in kernel.tokens.tree().links if link.parent_id == kernel.token.id]
    assert done.stdout.splitlines() == [
        "hello",
        "who?",
        "hi, Go",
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


def test_it_passes_every_token_vector(built):
    vectors = json.loads((ROOT / "docs/token-vectors.json").read_bytes())
    count = sum(len(vectors[kind]) for kind in ("valid", "narrowing", "malformed", "forged"))
    said = run("make", "test", cwd=built)
    assert said.count("--- PASS: TestVectors/") == count
