"""The built-in profiles, and the terms for keys and timeouts that they use."""

import json
import sys

import pytest

import oxios
from harness import cli
from oxios_policies import policy
from oxios_policies.schema import validate


@pytest.mark.parametrize("name", policy.PROFILES)
def test_a_copy_of_a_profile_is_the_same_policy(name, tmp_path):
    validate(policy.read_toml(path := policy.built_in(name)), path)
    (copy := tmp_path / "copy.toml").write_bytes(path.read_bytes())
    loaded = policy.load(name)
    assert policy.load(str(copy)).terms == loaded.terms
    assert loaded.terms["record_changes"] and "net" not in loaded.terms


def test_a_missing_key_is_named_and_any_one_will_do(home, workspace):
    scopes = policy.load("aider").terms["any_secret"]
    unset = {scope.partition("@")[0]: "" for scope in scopes}

    def oxios_(*arguments, **options):
        return cli(*arguments, home=home, cwd=workspace, env=unset, **options)

    refused = oxios_("run", "--policy", "aider", "--", "true")
    assert refused.returncode == 125
    assert "oxios secret set ANTHROPIC_API_KEY" in refused.stderr
    assert "OPENROUTER_API_KEY" in refused.stderr
    oxios_("secret", "set", "GROQ_API_KEY", input="a-dummy-key-for-the-test")
    token = oxios.Token(oxios_("token", "mint", "--policy", "aider").stdout.strip())
    assert token._held.secrets == ("GROQ_API_KEY@api.groq.com:443",)
    assert token._held.net == ("api.groq.com:443",)
    narrowed = oxios_("token", "narrow", "--policy", "aider", token=token)
    held = oxios.Token(narrowed.stdout.strip())._held
    assert (held.secrets, held.write) == (token._held.secrets, token._held.write)
    assert (
        "which this token lacks"
        in oxios_("token", "narrow", "--policy", "codex", token=token).stderr
    )


def test_the_policy_sets_the_timeout_of_a_run_that_names_none(mint):
    handle = mint(default_timeout=0.05)
    assert handle.exec.run(argv=["sleep", "60"]).message == "it timed out after 0.05 s"
    assert handle.exec.run(argv=["sleep", "0.1"], timeout_seconds=60).exit_code == 0


@pytest.mark.parametrize(("name", "code"), [("coding-agent", 0), ("worker", 124)])
def test_a_profile_outlasts_the_default_timeout(name, code, home, workspace, monkeypatch):
    short = "import oxios_server.runtime.command as c; c.DEFAULT_TIMEOUT = 0.05"
    command = [sys.executable, "-c", f"{short}; import oxios_server.__main__"]
    monkeypatch.setattr("harness.OXIOS", command)
    done = cli("run", "--policy", name, "--", "sleep", "0.5", home=home, cwd=workspace)
    assert done.returncode == code


def test_a_diff_names_another_home_key_or_default_and_no_timeout(home, workspace):
    (workspace / "p.toml").write_text(
        'extends = "codex"\nkeep_home = "other"\nany_secret = ["K@a.test"]\ndefault_timeout = 5\n'
        '[home_defaults]\n".tool" = ""\n'
    )
    found = json.loads(
        cli("policy", "diff", "--json", "codex", "p.toml", home=home, cwd=workspace).stdout
    )
    assert {gain["term"] for gain in found} == {"keep_home", "home_defaults", "secrets", "net"}
