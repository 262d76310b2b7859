"""Python mints what the command does, beside the kernel and from another machine."""

import asyncio
import os
import subprocess
import sys

import pytest

import oxios
from harness import cli
from oxios._shared.token import Token

# As where only the client is installed.
ALONE = """
import sys
sys.modules.update(oxios_server=None, oxios_policies=None, oxios_sandbox=None)
import oxios
print(oxios.connect_owner(sys.argv[1]).mint("../policy.toml", net="a.test").token.reveal())
"""
FLAGS = ["--net", "a.test", "--max-cpu", "1m", "--unmask", ".env", "--secret", "KEY@b.test"]
TERMS = {"net": "a.test", "max_cpu": "1m", "unmask": ".env", "secrets": ["KEY@b.test"]}


def first(token):
    link = (token if isinstance(token, Token) else Token(token))._links[0]
    link.ClearField("nonce")
    return link


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "base.toml").write_text(
        'extends = "worker"\nmemory = "1G"\n[env]\nA = "b"', "utf-16"
    )
    (tmp_path / "policy.toml").write_text('extends = "base.toml"\nmax_calls = 9')
    return tmp_path / "policy.toml"


@pytest.fixture
def far(server, dial, alice):
    return dial(server.owner, alice)


def test_beside_the_kernel_it_is_the_commands_grant(server, workspace, policy, monkeypatch):
    monkeypatch.chdir(workspace)
    typed = server.cli("token", "mint", "--policy", policy, *FLAGS).stdout
    with oxios.connect_owner(server.home) as owner:
        handle = owner.mint(policy, **TERMS)
        assert first(handle.token) == first(typed)
        assert (
            handle.narrow(secrets=[]).exec.run(shell="echo $A $PWD").stdout.decode()
            == f"b {workspace}\n"
        )
        with pytest.raises(oxios.InvalidRequest, match="policy"):
            owner.mint("wroker")
        with pytest.raises(oxios.PermissionDenied):
            handle.mint()


@pytest.mark.parametrize("where", ["workspace", "volume"])
def test_over_tls_it_is_the_commands_grant(server, far, alice, home, workspace, policy, where):
    value = workspace if where == "workspace" else "tenants"
    env = {f"OXIOS_TLS_{name.upper()}": str(file) for name, file in alice.items()}
    env["OXIOS_ADDRESS"] = server.tls
    flags = ["--policy", policy, f"--{where}", value, *FLAGS]
    typed = cli("token", "mint", *flags, home=home, token=server.owner.token, env=env)
    link = first(far.mint(policy, **{where: value}, **TERMS).token)
    assert link == first(typed.stdout)
    assert link.workspace == (str(workspace) if where == "workspace" else "/workspace")


def test_the_client_alone_mints_for_its_current_folder(server, workspace, policy):
    text = subprocess.check_output(
        [sys.executable, "-c", ALONE, server.home], cwd=workspace, text=True
    )
    link = first(text)
    assert (link.workspace, link.budget.calls) == (os.path.realpath(workspace), 9)
    assert str(policy) in link.protect


def test_asyncio_mints_and_renews(server, alice):
    async def main():
        async with oxios.connect_async(server.tls, server.owner.token, **alice) as owner:
            tenant = (backend := await owner.mint(volume="tenants")).narrow(ttl="1m")
            return tenant.token, (await backend.renew(tenant, ttl="1h")).token

    old, new = asyncio.run(main())
    assert new.id == old.id and new._held.expires_at > old._held.expires_at


def test_what_cannot_be_minted_from_afar_says_why(far, policy):
    policy.with_name("loop.toml").write_text('extends = "./loop.toml"')
    policy.with_name("typo.toml").write_text("nett = []")
    for name, terms, cause in (
        ("worker", {}, "current folder"),
        ("worker", {"volume": "a", "caches": True}, "kernel's own machine"),
        ("worker", {"volume": "a", "memroy": 1}, "memory"),
        (policy.with_name("none.toml"), {}, "No such file"),
        (policy.with_name("loop.toml"), {}, "16 files"),
        (policy.with_name("typo.toml"), {}, "typo.toml.*nett"),
    ):
        with pytest.raises(oxios.InvalidRequest, match=cause):
            far.mint(name, **terms)
    for request, cause in (
        ({}, "grant or policy"),
        ({"policy": {"name": str(policy)}}, "was not sent"),
        ({"policy": {"terms": {"read": 3}}}, "read"),
        ({"policy": {"folder": "here"}}, "absolute"),
    ):
        with pytest.raises(oxios.InvalidRequest, match=cause):
            far.tokens.mint(**request)
