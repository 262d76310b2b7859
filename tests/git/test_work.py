"""Ordinary work with git runs under the default policy, and lasts."""

import os

import pytest

import oxios
from repos import guest, sh, works

# What the guest does, what the user then asks, and the answer.
LASTING = {
    "tracking": (
        "git checkout -qb t --track origin/main",
        "git rev-parse --abbrev-ref @ @{u}",
        "t origin/main",
    ),
    "push -u": (
        "git switch -qc a/b; git push -qu origin a/b",
        "git config branch.a/b.merge",
        "refs/heads/a/b",
    ),
    "remotes": (
        "git remote add a git@example.com:o/r.git; git remote add b https://example.com/r;"
        "git remote rename origin up; git remote remove b",
        "git remote; git config remote.a.url; git config branch.main.remote",
        "a up git@example.com:o/r.git up",
    ),
    "branch -m": ("git branch -m trunk", "git rev-parse --abbrev-ref @ @{u}", "trunk origin/main"),
    "a name": ("git config user.name 'Zoë \"Z\" #1;'", "git config user.name", 'Zoë "Z" #1;'),
    "submodules": (
        "git submodule update -q --init --recursive",
        "git status -s; git -C x/lib/in log --format=%s; git -C x/lib fsck",
        "one",
    ),
    "submodule add": (
        "git submodule add -q ../in y; git commit -qm y",
        "git status -s; git -C y log --format=%s",
        "one",
    ),
    "worktrees": (
        "git worktree add -q a; git worktree add -q b; git -C a commit -q --allow-empty -m two;"
        "git worktree remove b",
        "git -C a log -1 --format=%s; git -C a status -s; ls .git/worktrees",
        "two a",
    ),
    "a sparse checkout": ("git sparse-checkout set d", "git sparse-checkout list; ls", "d file"),
    "stash": ("echo two > file; git stash -q", "git stash pop -q; cat file", "two"),
    "gc": (
        "git branch x; git tag -am t t; git gc -q; git branch -qd x",
        "git fsck; git for-each-ref --format='%(refname:short)' refs/heads refs/tags",
        "main t",
    ),
    "a merge that is paused": (
        "git switch -qc b; echo b > file; git commit -qam b; git switch -q main;"
        "echo a > file; git commit -qam a; ! git merge -q b",
        "git status -s; git merge --abort; cat file",
        "UU file a",
    ),
    "bisect": ("git bisect start @ @~", "git bisect log | grep -c '^git bisect start'", "1"),
    "a mirror": (
        "git clone -q --mirror . m.git",
        "git -C m.git config remote.origin.mirror",
        "true",
    ),
    "a separate git folder": (
        "git init -q --separate-git-dir g t",
        "git -C t status -s; ls -A t",
        ".git",
    ),
    "a worktree that comes and goes": (
        "git worktree add -q /tmp/w; sleep 0.6; git worktree remove /tmp/w",
        "test ! -e .git/worktrees/w; git branch --list w",
        "w",
    ),
    "a split index": ("git update-index --split-index; touch a; git add a", "git status -s", "A a"),
    "a submodule with names like git's own": (
        "git submodule add -q ../in src/index; cd src/index; git branch tmp_fix; git tag v1.new",
        "cd src/index; git for-each-ref --format='%(refname:short)' refs/heads refs/tags",
        "main tmp_fix v1.new",
    ),
    "a rebase with options": (
        "git branch b; git commit -q --allow-empty -m two; git branch c;"
        "git commit -q --allow-empty -m three; GIT_SEQUENCE_EDITOR='sed -i 1ibreak'"
        " git rebase -qi --update-refs -s ort -X ours -X find-renames=40% b",
        "git rebase --continue >&2; git branch --show-current; git log -1 --format=%s c",
        "main two",
    ),
    "am with options": (
        "echo a > file; git commit -qam a; git format-patch -1 --stdout > /tmp/p;"
        "! git am -q --exclude='*.md' /tmp/p",
        "cat .git/rebase-apply/apply-opt",
        "'--exclude=*.md'",
    ),
    "subtree": (
        "mkdir d; touch d/a; git add d; git commit -qm d; git subtree split -q -P d -b d",
        "git ls-tree --name-only d --",
        "a",
    ),
    "a copy made of hard links": ("new a; cp -al a b", "git -C b log --format=%s", "one"),
    "a clone inside": (
        "git clone -q --recursive ../remotes/up.git c; git -C c config pull.rebase true",
        "git -C c status -sb; git -C c/x/lib log -1 --format=%s",
        "## main...origin/main in",
    ),
}


@pytest.mark.parametrize("name", LASTING)
def test_it_works_and_lasts(clone, workspace, name):
    line, question, answer = LASTING[name]
    works(clone, line)
    assert sh(workspace, question).split() == answer.split()
    assert not list(workspace.rglob("*.refused-*"))


def test_the_users_own_settings_and_comments_stay_as_they_were(clone, workspace):
    config = workspace / ".git/config"
    mine = (
        b'\xef\xbb\xbf# mine\r\n[Alias] st = "!git \\\n status" ; short\r\n' + config.read_bytes()
    )
    config.write_bytes(mine)
    config.chmod(0o600)
    works(clone, "git st; git branch -qt a origin/main")
    assert config.read_bytes().startswith(mine)
    works(clone, "git branch -qd a")
    assert (config.read_bytes(), config.stat().st_mode & 0o777) == (mine, 0o600)


def test_a_command_that_only_looks_changes_nothing(clone, workspace):
    before = sh(workspace, "find .git -type f -printf '%p %C@\\n'")
    works(clone, "git log; git config -l; GIT_OPTIONAL_LOCKS=0 git status")
    assert sh(workspace, "find .git -type f -printf '%p %C@\\n'") == before


def test_work_goes_on_in_submodules_and_worktrees_that_are_there(clone, workspace, tmp_path):
    sh(workspace, "git submodule update -q --init --recursive; git worktree add -q ../outside")
    works(
        clone,
        "cd x/lib/in; git switch -qc b --track origin/main; git commit -q --allow-empty -m two;"
        "cd ../../..; git reset -q --hard --recurse-submodules; git submodule sync -q; git gc -q",
    )
    assert sh(
        workspace / "x/lib/in", "git log -1 --format=%s b; git config branch.b.remote"
    ).split() == ["two", "origin"]
    works(clone, "git worktree prune")
    assert guest(clone, "rm -r .git/worktrees").denials
    assert sh(tmp_path / "outside", "git status -sb") == "## outside\n"


def test_gc_loses_nothing(kernel, workspace):
    sh(
        workspace,
        "new .; git tag t; git switch -qc b; git commit -q --allow-empty -m b; git switch -q main;"
        "git gc -q; git branch c; git worktree add -q --detach ../o; touch .git/packed-refs.lock;"
        "git -C ../o commit -q --allow-empty -m o;"
        "find .git/worktrees -exec touch -d 2001-01-01 {} +",
    )
    works(
        kernel,
        "git branch -qD b; git pack-refs --all; git worktree prune;"
        "git reflog expire --expire=now --all; git gc -q --prune=now",
    )
    asked = "git fsck; git for-each-ref --format='%(refname:short)'; git -C ../o log --format=%s"
    assert sh(workspace, asked).split() == ["c", "main", "t", "o", "one"]


def test_closing_an_idle_sandbox_leaves_the_users_new_repository(kernel, workspace):
    id = kernel.sandboxes.create().id
    works(kernel, "true", sandbox_id=id)
    sh(workspace, "new other; git -C other config alias.x status")
    kernel.sandboxes.close(id=id)
    assert sh(workspace, "git -C other config alias.x") == "status\n"


def test_a_nested_repository_can_be_moved_and_removed(clone, workspace):
    sh(workspace, "new a; git -C a config alias.x '!true'; git worktree add -q wt")
    works(clone, "mv a b; git -C b x")
    sh(workspace / "b", "git x")
    works(clone, "rm -rf b; git worktree remove wt")
    assert sh(workspace, "git worktree list | wc -l; git status -s") == "1\n"


def test_with_no_terminal_git_does_not_wait_in_an_editor(clone, workspace):
    works(
        clone,
        "git switch -qc b; echo b > file; git commit -qam b; git switch -q main;"
        "echo a > file; git commit -qam a; ! git rebase b; git add file",
    )
    works(clone, "git rebase --continue; git commit --amend; git rebase -i b", timeout_seconds=30)
    assert sh(workspace, "git log -2 --format=%s; git status -s") == "a\nb\n"
    works(clone, "EDITOR='sed -i 1s/a/c/' git commit --amend")
    assert sh(workspace, "git log -1 --format=%s") == "c\n"


def test_a_rebase_goes_on_without_the_commands_that_were_refused(clone, workspace):
    assert guest(clone, "git rebase -q -x false -x true @~").denials
    works(clone, "git rebase --continue")
    assert sh(workspace, "git branch --show-current") == "main\n"


def test_lfs_works_in_a_new_repository_and_keeps_its_hooks(kernel, workspace):
    works(
        kernel,
        "new .; git lfs install --local; git lfs track '*.bin'; echo big > a.bin;"
        "git add -A; git commit -qm two",
    )
    assert sh(workspace, "git show @:a.bin").startswith("version ")
    assert os.access(workspace / ".git/hooks/pre-push", os.X_OK)


def test_a_new_address_and_a_change_to_what_a_hook_uses_are_reported(clone, workspace):
    sh(workspace, "touch lint.sh; echo 'sh ./lint.sh' > .git/hooks/pre-commit")
    assert not guest(clone, "echo x > other.sh").warnings
    said = guest(
        clone, "git remote set-url origin https://example.com/x; echo x > lint.sh"
    ).warnings
    assert ["example.com/x" in said[0], "lint.sh" in said[1]] == [True, True]


@pytest.mark.parametrize("version", [2, 4])
def test_a_hidden_file_that_git_tracks_is_neither_shown_nor_changed(kernel, workspace, version):
    sh(
        workspace,
        f"new .; echo A=1 > .env; git add -A; git commit -qm env; echo canary > .env;"
        f"git update-index --index-version {version}",
    )
    shown = works(
        kernel,
        "git status -s; echo two > file; git stash -q; git stash pop -q; git add -A;"
        "git commit -qam two; git reset -q --hard; cp -r . /tmp/c; tar cf /tmp/t .;"
        "cat /tmp/c/.env",
    )
    assert shown == ""
    assert sh(workspace, "git show --format= --name-only; git status -s") == "file\n M .env\n"
    assert (workspace / ".env").read_text() == "canary\n"


def test_nor_is_it_in_a_stage_or_a_nested_repository(mint, workspace):
    sh(
        workspace,
        "for r in . a; do mkdir -p $r; echo A=1 > $r/t.pem; new $r; echo canary > $r/u.pem; done",
    )
    line = "echo two > file; git add -u; git commit -qm two; git show --format= --name-only"
    handle = mint(hide=["*.pem"])
    assert works(handle, line, dry_run=True) == "file\n"
    assert (
        works(handle, "cd a; echo two > file; git add -A; git diff --cached --name-only")
        == "file\n"
    )


def test_hooks_can_be_given_up_alone(mint, workspace):
    sh(workspace, "new .")
    handle = mint(unmask=[".git/hooks"])
    works(handle, "echo true > .git/hooks/pre-commit")
    assert guest(handle, "git config core.pager x").denials
    assert sh(workspace, "cat .git/hooks/pre-commit; ! git config core.pager") == "true\n"


def test_a_mask_inside_the_git_folder_holds(mint, workspace):
    sh(workspace, "new .; echo canary > .git/description; git tag t")
    handle = mint(hide=[".git/description"], protect=[".git/refs/tags", ".git/info/exclude"])
    line = "cat .git/description; git tag -d t; echo x > .git/info/exclude;"
    line += "git commit -q --allow-empty -m two"
    assert guest(handle, line).stdout == b""
    assert (
        sh(workspace, "git tag; git log -1 --format=%s; ! grep -x x .git/info/exclude")
        == "t\ntwo\n"
    )


@pytest.mark.parametrize(
    "path",
    [
        "a/.git/config",
        "b/.git",
        "h/pre-commit",
        ".git/index",
        ".git/config.worktree",
        "bare/HEAD",
        ".git/ORIG_HEAD",
        ".git/orig_head",
        ".git/refs/stash",
    ],
)
def test_the_file_tools_cannot_write_what_git_would_run(mint, kernel, workspace, path):
    sh(workspace, "new .; new a; git config core.hooksPath h; mkdir b h bare; touch bare/config")
    with pytest.raises(oxios.PermissionDenied, match="protected"):
        kernel.files.write(path=path, text="x")
    kernel.files.write(path=".git/info/exclude", text="x")
    mint(unmask=[".git/config"]).files.write(path=path, text="x")
