"""The embedded `oxios run` finds the user's toolchains and git set-up, and no more of the home."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import cli
from oxios_server.cli.setup import managers
from oxios_server.cli.setup.git import linked_repository
from oxios_server.cli.setup.places import Places
from oxios_server.cli.setup.toolchains import Toolchains

SYSTEM_PATH = "/usr/bin:/bin"


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def user(tmp_path, monkeypatch):
    (folder := tmp_path / "user").mkdir()
    (folder / "private").write_text("canary")
    (folder / ".gitconfig").write_text(
        '[user]\nname = "A \\"Q\\" Name"\nemail = a@example.test\n[x]\ny = canary\n'
    )
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def run(home, workspace, user):
    def call(*words, path=(), cwd=workspace, **more):
        env = {"PATH": ":".join([*map(str, path), SYSTEM_PATH])}
        return cli("run", *words, home=home, cwd=cwd, env=env, **more)

    return call


def test_a_token_without_the_toolchain_is_told_which_folder_to_grant(server, kernel, mint, user):
    script(user / "kit/bin/tool", "echo ran")
    env = {"PATH": f"{user}/kit/bin:{SYSTEM_PATH}"}
    refused = server.cli("run", "tool", token=kernel.token, env=env)
    assert (refused.returncode, f"--toolchain {user}/kit" in refused.stderr) == (127, True)
    assert mint(toolchains=[user / "kit"]).exec.run(argv=["tool"]).stdout == b"ran\n"


def granted(workspace, path, program):
    found = Toolchains(Places({"PATH": ":".join(map(str, path))}, [str(workspace)]))
    found.add_program(program, str(workspace))
    return set(map(Path, found.paths))


@pytest.mark.parametrize("spelling", ["/{}", "/proc/self/cwd", "{}/../proj"])
def test_no_spelling_of_the_workspace_wins_trust_back(user, workspace, monkeypatch, spelling):
    monkeypatch.chdir(workspace)
    script(user / "canary", "")
    script(workspace / "x/bin/tool", "")
    (workspace / "x/pyvenv.cfg").write_text("home = /a\0b")
    (workspace / "x/bin/python").symlink_to(user / "canary")
    (workspace / "test.sh").write_text(f"#!{spelling.format(workspace)}/x/bin/tool\n")
    (workspace / "test.sh").chmod(0o755)
    assert granted(workspace, [], "./test.sh") == set()
    assert granted(workspace, [], f"{user}/canary") == {user / "canary"}


def test_a_run_in_a_subfolder_does_not_trust_what_a_guest_left_above(user, workspace):
    (sub := workspace / "sub").mkdir()
    script(user / "canary", "")
    script(user / ".pyenv/shims/python", "")
    for name in (".venv/pyvenv.cfg", ".venv/bin/x", "bin/x", "conda-meta/x", "objects/x"):
        script(workspace / name, "")
    (workspace / ".venv/bin/python").symlink_to(user / "canary")
    (workspace / ".python-version").symlink_to(user / "private")
    (workspace / "worktrees/x").mkdir(parents=True)
    (workspace / "worktrees/x/gitdir").write_text(f"{sub}/.git")
    (sub / ".git").write_text(f"gitdir: {workspace}/worktrees/x")

    path = [workspace / ".venv/bin", workspace / "bin", user / ".pyenv/shims"]
    found = Toolchains(Places({"PATH": ":".join(map(str, path))}, [str(sub)]))
    found.add_from_path()
    managers.add_choices(found, str(sub))
    assert {str(workspace), f"{user}/canary"}.isdisjoint(found.paths)
    assert f"{workspace}/.venv/bin" in found.paths
    assert "canary" not in str(found.env)
    assert linked_repository(str(sub)) is None


def git(folder, *words):
    return subprocess.check_output(
        ["git", "-C", folder, *words], text=True, stderr=subprocess.DEVNULL
    )


@pytest.mark.parametrize("linked", [False, True])
def test_git_commits_as_the_user_and_leaves_no_stray_files(run, workspace, tmp_path, linked):
    git(workspace, "init", "-q")
    git(workspace, "commit", "--allow-empty", "-qm", "first")
    shutil.rmtree(workspace / ".git/hooks")
    folder = tmp_path / "linked" if linked else workspace
    if linked:
        git(workspace, "worktree", "add", str(folder))
    (folder / ".env").write_text("canary")
    line = "set -e; echo a > a; git add -A; git commit -qm second; git status -s; git config -l"
    ran = run("--shell", f"{line}; ! touch {workspace}/.git/hooks/x; ! mv .git away", cwd=folder)
    assert (ran.returncode, "canary" in ran.stdout, "??" in ran.stdout) == (0, False, False), (
        ran.stderr
    )
    assert git(folder, "show", "--name-only", "--format=%an %s").split("\n")[::2] == [
        'A "Q" Name second',
        "a",
    ]
    assert (git(folder, "status", "-s"), os.path.exists(folder / "away")) == ("?? .env\n", False)


def test_git_says_what_to_change_when_the_sandbox_is_in_its_way(kernel, workspace):
    assert "--workspace" in kernel.exec.run(argv=["git", "status"]).hints[0].flag


def test_a_forged_git_file_does_not_grant_another_repository(user, workspace, tmp_path):
    git(user, "init", "-q", "other")
    git(user / "other", "commit", "--allow-empty", "-qm", "first")
    git(user / "other", "worktree", "add", str(tmp_path / "real"))
    shutil.copy(tmp_path / "real/.git", workspace / ".git")
    assert linked_repository(str(workspace)) is None
    assert linked_repository(str(tmp_path / "real")) == f"{user}/other/.git"
