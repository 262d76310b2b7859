"""The user's global git settings apply in `oxios run`, less credentials."""

import os

import pytest

from harness import cli
from repos import sh


@pytest.fixture
def run(home, workspace, tmp_path):
    """`run(settings, line)`, for a user whose .gitconfig holds the settings."""
    (user := tmp_path / "user").mkdir()
    sh(workspace, "new .")

    def run(settings, line, cwd=workspace):
        (user / ".gitconfig").write_text(f"[user]\nname = Grace\nemail = g@example.com\n{settings}")
        env = {"HOME": str(user), "XDG_CONFIG_HOME": "", "PATH": os.defpath}
        done = cli("run", "--shell", "--", f"set -e; {line}", home=home, cwd=cwd, env=env)
        assert done.returncode == 0, done.stderr
        return done

    run.user = user
    return run


def test_a_file_under_the_global_lfs_filter_is_committed_as_its_pointer(run, workspace):
    lfs = "[filter.lfs]\nprocess = git-lfs filter-process\nrequired = true\n"
    done = run(lfs, "git lfs track '*.bin'; echo big > a.bin; git add -A; git commit -qm two")
    assert (sh(workspace, "git show @:a.bin")[:8], done.stderr) == ("version ", "")
    assert sh(workspace, "cat .git/lfs/objects/*/*/*") == "big\n"


def test_aliases_ignores_templates_and_conditional_includes_apply(run, workspace):
    (run.user / ".config/git").mkdir(parents=True)
    (run.user / ".config/git/ignore").write_bytes(b"\xef\xbb\xbf*.log\r\n# mine\r\n")
    (run.user / "work").write_text("[user]\nemail = g@work.example\n")
    (run.user / "message").write_text("# Why?\n")
    settings = (
        f'[includeIf "gitdir:{workspace}/"]\npath = work\n[alias]\nsave = commit -qam two\n'
        "[core]\neditor = vim\n[commit]\ntemplate = ~/message\n[init]\ndefaultBranch = trunk\n"
    )
    line = (
        "touch a.log b; git add -A; git save; git commit -q --amend; git init -q /tmp/r;"
        "git -C /tmp/r branch --show-current; cat $(git config --path commit.template)"
    )
    assert run(settings, line).stdout == "trunk\n# Why?\n"
    shown = sh(workspace, "git show --format='%an %ae' --name-only")
    assert shown.split() == ["Grace", "g@work.example", "b"]


def test_no_credential_comes_along(run):
    settings = """
        [github]\ntoken = canary
        [http]\nextraHeader = X-Key: canary
        [credential]\nhelper = "!echo canary"
        [sendemail]\nsmtpPass = canary
        [url "https://me:canary@example.com/"]\ninsteadOf = ex:
        [url "https://canary@example.com/"]\ninsteadOf = ey:
        [url "ssh://git@example.com/"]\ninsteadOf = ez:
        [alias]\npr = "!curl -H 'Authorization: token canary' example.com"
        [core]\nsshCommand = sshpass -p canary ssh
    """
    shown = run(settings, "git config -l; cat ~/.gitconfig").stdout
    assert "canary" not in shown
    assert "insteadof=ez:" in shown
    assert "oxios.omitted=credential.helper" in shown


@pytest.mark.parametrize(
    ("settings", "named"),
    [("[commit]\ngpgsign\n", "commit.gpgsign"), ("[core]\nhooksPath = ~/hooks\n", "hooksPath")],
)
def test_what_cannot_apply_is_said_when_it_matters(run, settings, named):
    assert run(settings, "git status -s").stderr == ""
    assert named in run(settings, "git commit -q --allow-empty -m two").stderr


def test_a_global_file_that_lies_in_the_workspace_is_protected(run, workspace):
    (workspace / "gitconfig").touch()
    (run.user / ".gitconfig").symlink_to(workspace / "gitconfig")
    run("", "! echo x >> gitconfig; ! rm gitconfig; echo x > other")
    assert "x\n" not in (workspace / "gitconfig").read_text()


def test_a_guest_cannot_choose_a_file_to_come_along(run, workspace):
    (run.user / "key").write_text("canary")
    (workspace / "ignore").symlink_to(run.user / "key")
    (run.user / "ignore").symlink_to(workspace / "ignore")
    line = "cat ~/.config/git/ignore || true"
    assert run("[core]\nexcludesFile = ~/ignore\n", line).stdout == ""
    assert run("[core]\nexcludesFile = ~/key\n", line).stdout == "canary"


@pytest.mark.parametrize("layout", ["worktree", "submodule", "a worktree's submodule"])
def test_git_works_where_the_history_lies_outside_the_workspace(run, workspace, layout):
    sh(workspace, "new ../lib; git submodule add -q ../lib sub; git commit -qm sub")
    sh(workspace, "git worktree add -q ../wt; git -C ../wt submodule update -q --init")
    folder = workspace / {"worktree": "../wt", "submodule": "sub"}.get(layout, "../wt/sub")
    line = "git switch -qc b; git remote add up /up; echo two > file; git commit -qam two"
    line += "; git submodule update -q --init; git config core.pager evil"
    assert "core.pager" in run("", line, cwd=folder.resolve()).stderr
    asked = (
        "git status -sb; git config remote.up.url; git log -1 --format=%s; ! git config core.pager"
    )
    assert sh(folder, asked) == "## b\n/up\ntwo\n"
