"""A pattern hides what its writer meant, and nothing that a guest leaves stops later runs."""

import os
import unicodedata

import pytest

import oxios
from harness import PYTHON, cli


def nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.{pem,key}", ["a.pem", "d/b.key"]),
        ("{a,b/{c, d}}/k", ["a/k", "b/c/k", "b/d/k"]),
        ("/secrets", ["secrets/k"]),
        ("/config/*.key", ["config/a.key"]),
        ("secrets ", ["secrets/k", "secrets /k"]),
        (" ./secrets\r", ["secrets/k"]),
        ("*.pem, *.key", ["a.pem", "b.key"]),
        ("*.pem *.key", ["a.pem", "b.key"]),
        ("*.pem;.env.local", ["a.pem", ".env.local"]),
        ("'*.pem'", ["a.pem"]),
        ("config\\prod.yml", ["config/prod.yml"]),
        ("my keys, old", ["my keys, old/k"]),
        ("[^do]*", ["a", "d/^"]),
        ("./d/[[:alpha:]][![:lower:][:punct:]]", ["d/k1", "d/AB"]),
        ("café.txt", [nfd("d/café.txt")]),
        (nfd("café*"), ["café.txt"]),
        ("./é/café.txt", ["é/" + nfd("café.txt")]),
    ],
)
def test_a_pattern_hides_what_was_meant(mint, kernel, workspace, pattern, names):
    for name in (*names, "d/other"):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text("canary" if name in names else "fine")
    for handle in (mint(hide=[pattern]), kernel.narrow(hide=[pattern])):
        assert handle.exec.run(argv=["grep", "-rh", "."]).stdout == b"fine\n"
        for name in names:
            with pytest.raises(oxios.PermissionDenied):
                handle.files.read(path=name)
    assert kernel.exec.run(argv=["grep", "-rh", "canary"]).stdout.count(b"canary") == len(names)


def test_a_pattern_that_hides_the_system_or_explodes_says_so(mint):
    with pytest.raises(oxios.InvalidRequest, match="no program starts") as refused:
        mint(hide=["/lib"]).exec.run(argv=["true"])
    assert "./lib" in refused.value.remedy
    with pytest.raises(oxios.InvalidRequest, match="more than 64"):
        mint(hide=["{a,b}" * 40])
    with pytest.raises(oxios.InvalidRequest, match="is not one of alpha"):
        mint(hide=["[[:letter:]]"])


def test_a_pattern_that_matches_nothing_is_named(home, server, kernel, workspace):
    (workspace / "d").mkdir()
    (workspace / "d/a.pem").touch()
    texts = ("*.{key,pem}", "/d", workspace / "d/a.pem", "*.pme")
    flags = [f"--hide={text}" for text in texts]
    (policy := workspace / "p.toml").write_text('extends = "worker"\nhide = ["*.pem", "*.pme"]')
    for said in (
        cli("run", *flags, "true", home=home, cwd=workspace),
        server.cli("token", "narrow", *flags, token=kernel.token),
        cli("policy", "check", policy, home=home, cwd=workspace),
    ):
        (line,) = said.stderr.splitlines()
        assert (said.returncode, "'*.pme' matches nothing" in line) == (0, True)


def test_masks_go_with_the_workspace_when_it_is_narrowed(mint, workspace):
    (workspace / "one/.git/hooks").mkdir(parents=True)
    (workspace / "one/.env").write_text("canary")
    line = "cat .env; touch .git/hooks/x"
    result = mint().narrow(workspace="one").exec.run(shell=line)
    assert (result.stdout, result.exit_code) == (b"", 1)
    free = mint(unmask=[".env", ".git/hooks"]).narrow(workspace="one").exec.run(shell=line)
    assert (free.stdout, free.exit_code) == (b"canary", 0)


@pytest.mark.parametrize(
    "target", ["/usr", "/", ".", "..", "/usr/bin/cat", "/proc", ".env", "/tmp"]
)
def test_a_link_under_a_hidden_name_does_not_stop_later_runs(kernel, workspace, target):
    (workspace / "note").write_text("fine")
    assert kernel.exec.run(argv=["ln", "-s", target, ".env"]).exit_code == 0
    assert kernel.exec.run(argv=["cat", "note"]).stdout == b"fine"
    assert kernel.files.read(path="note").text == "fine"


def test_after_very_deep_folders_a_run_works_or_names_them(mint, kernel, workspace):
    deep = "import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')"
    try:
        assert "not searched" in kernel.exec.run(argv=[PYTHON, "-c", deep]).warnings[0]
        assert kernel.exec.run(argv=["true"]).exit_code == 0
        with pytest.raises(oxios.InvalidRequest, match="nested too deeply"):
            mint(hide=["*.pem"]).exec.run(argv=["true"])
    finally:
        kernel.exec.run(argv=["rm", "-r", "d"])
    assert os.listdir(workspace) == []
    assert not kernel.exec.run(argv=["true"]).warnings


def test_policy_check_names_the_secrets_that_stay_readable(home, workspace):
    (workspace / "api").mkdir()
    for name in (".env", ".env.local", ".env.example", "api/.env"):
        (workspace / name).touch()
    said = cli("policy", "check", "worker", home=home, cwd=workspace).stderr.splitlines()
    assert [line.split()[-1] for line in said] == ["./.env.local", "./api/.env"]


def test_a_hidden_file_cannot_be_read_and_its_folder_can_be_copied(kernel, workspace):
    (workspace / ".env").write_text("canary")
    refused = kernel.exec.run(argv=["cat", ".env"])
    assert (refused.exit_code, refused.hints[0].flag) == (1, f"--unmask {workspace}/.env")
    line = "set -e; test ! -f .env; cp -r . /tmp/a; tar cf /tmp/b .; ! grep -R canary /tmp/?"
    assert kernel.exec.run(shell=line).exit_code == 0
