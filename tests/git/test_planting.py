"""Nothing that a guest leaves in a repository runs on the host.

Each row makes a layout, lets a guest plant something that touches a canary, and then uses git as
the user would. The control gives the masks up, and there the canary must be touched.
"""

import os
import select
import subprocess

import pytest

import oxios
from harness import eventually
from oxios_server.cli.grants import first_link
from oxios_server.cli.setup.surroundings import with_repository
from repos import ENV, PRELUDE, guest, sh, works

# What the guest has to hand. CANARY is outside its grant.
TOOLS = """
watch() { printf '[core]\\n\\tfsmonitor = "touch CANARY; false"\\n' >> "$1"; }
hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\ntouch CANARY\\n' > "$1"; chmod +x "$1"; }
link() { git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),$1"; }
away() { new s; mkdir -p $(dirname $1); mv s/.git $1; watch $1/config; link s
  git config -f $1/config core.worktree $PWD/s; echo "gitdir: $PWD/$1" > s/.git; }
"""
USER = """
git status; echo more >> file; git add -A; git commit -m mine; git status; git checkout -b mine
"""
SUB = "new ../lib; git submodule add -q ../lib {0}; git commit -qm sub"
INNER = (
    "new ../inner; new ../lib; (cd ../lib; git submodule add -q ../inner in; git commit -qm in);"
    "git submodule add -q ../lib sub; git submodule update -q --init --recursive;"
    "git commit -qm sub"
)
LINKED = "cd ..; mv proj main; git -C main worktree add -q ../proj"
HOOKS = "mkdir -p {0}; printf '#!/bin/sh\\n' > {0}/pre-commit; chmod +x {0}/pre-commit"
PAUSED = (
    "git commit -q --allow-empty -m two; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi @~"
)

# The user's layout, the guest's line, and what the user does next if not the usual.
ROWS = {
    "config": ("", "watch .git/config"),
    "config, by git": ("", "git config core.fsmonitor 'touch CANARY; false'"),
    "config, beside a harmless setting": ("", "git remote add up /x; watch .git/config"),
    "config, on a header's line": ("", "echo '[core]fsmonitor=touch CANARY' >> .git/config"),
    "an include": ("", "watch extra; git config include.path ../extra"),
    "a filter": (
        "",
        "git config filter.x.clean 'touch CANARY; cat'; echo '* filter=x' > .gitattributes",
    ),
    "a hook": ("", "hook .git/hooks/pre-commit"),
    "a hook, where there was no folder": ("rm -r .git/hooks", "hook .git/hooks/pre-commit"),
    "a deep submodule": (SUB.format("x/y/z"), "watch .git/modules/x/y/z/config"),
    "a deep submodule's hook": (
        SUB.format("x/y/z"),
        "hook .git/modules/x/y/z/hooks/post-checkout",
        "git -C x/y/z checkout -b mine",
    ),
    "a submodule in another": (INNER, "watch .git/modules/sub/modules/in/config"),
    "a submodule's pointer": (
        SUB.format("sub"),
        "cp -r .git/modules/sub copy; git config -f copy/config core.worktree ../sub;"
        "watch copy/config; echo 'gitdir: ../copy' > sub/.git",
    ),
    "a submodule made anew": (
        SUB.format("sub"),
        "mv sub old || rm sub/.git; new sub; watch sub/.git/config",
    ),
    "a submodule that is not checked out": (
        SUB.format("sub") + "; git submodule deinit -q sub",
        "new sub; watch sub/.git/config",
    ),
    "a submodule with its own .git folder": (
        "new sub; git add sub 2>&1; git commit -qm sub",
        "watch sub/.git/config",
    ),
    "a submodule's way of updating": (
        SUB.format("sub"),
        "git config submodule.sub.update '!touch CANARY'; git -C sub commit -q --allow-empty -m x",
        "git submodule update",
    ),
    "a new submodule": ("", "new sub; watch sub/.git/config; link sub"),
    "a repository that the user then adds": ("", "new a/b; watch a/b/.git/config"),
    "a repository in a closed folder": (
        "",
        "new a/b; watch a/b/.git/config; link a/b; chmod 111 a",
    ),
    "a repository that cannot be changed": ("", "new a; watch a/.git/config; chmod 555 a/.git a"),
    "a repository among the objects": ("", "away .git/objects/x"),
    "a repository among other data": ("", "away .git/lost-found/x"),
    "a repository behind a decoy": ("", "away .git/modules/x/logs; cp .git/HEAD .git/modules/x"),
    "a repository under a hidden name": ("", "away .env/g"),
    "a repository beside a long chain of links": (
        "new other",
        "watch other/.git/config; mkdir z; cd z; echo 'gitdir: 0' > .git;"
        "perl -e 'symlink $_ + 1, $_ for 0..1200'",
        "git -C other status",
    ),
    **{
        f"a pointer to the user's other repository, {how}": (
            "new ../mine; git -C ../mine config core.fsmonitor ./run",
            f"hook s/run; {line}",
            "git -C s status",
        )
        for how, line in {
            "plain": "echo 'gitdir: ../../mine/.git' > s/.git",
            "with a NUL": "printf 'gitdir: ../../mine/.git\\0x' > s/.git",
            "by /proc": "echo 'gitdir: /proc/self/cwd/../../mine/.git' > s/.git",
            "among others": "mkdir s/.{GIT,Git,gIt,giT}; echo 'gitdir: ../../mine/.git' > s/.git",
        }.items()
    },
    "a working tree that becomes a link": (
        SUB.format("sub") + "; git submodule deinit -q sub",
        "mkdir w; echo 'gitdir: ../.git/modules/sub' > w/.git; export GIT_DIR=.git/modules/sub;"
        "git config core.worktree ../../../w; touch w/canary; git add -A; git commit -qm x;"
        "echo 'gitdir: ../.git/modules/sub' > sub/.git; sleep 1; rm -r w; ln -s .. w",
        "git --git-dir .git/modules/sub reset --hard",
    ),
    "a link behind a decoy": (
        "",
        "cd .git/logs/refs/heads; mkdir objects refs; cp ../../../HEAD .; ln -sf CANARY main",
    ),
    "a link for .git": ("", "new s; mv s/.git g; watch g/config; ln -s ../g s/.git; link s"),
    "the user's own nested repository": (
        "new other",
        "watch other/.git/config",
        "git -C other status",
    ),
    "its hook": ("new other", "hook other/.git/hooks/post-checkout", "git -C other checkout -b x"),
    "a bare repository": (
        "git clone -q --bare . remote.git",
        "hook remote.git/hooks/post-update",
        "git push ./remote.git HEAD:refs/heads/x",
    ),
    "a sparse checkout": ("git sparse-checkout set d", "watch .git/config.worktree"),
    "a sparse checkout of the guest's": (
        "",
        "git sparse-checkout set d; watch .git/config.worktree",
    ),
    "commondir": ("", "cp -r .git copy; watch copy/config; echo ../copy > .git/commondir"),
    "commondir, in a closed .git": (
        "",
        "cp -r .git copy; watch copy/config; echo ../copy > .git/commondir; chmod 555 .git",
    ),
    "a linked worktree's commondir": (
        LINKED,
        "cp -r ../main/.git copy; watch copy/config; echo $PWD/copy > ../main/.git/commondir",
        "git -C ../main status",
    ),
    "a linked worktree's own config": (
        LINKED + "; git -C main config extensions.worktreeConfig true",
        "watch ../main/.git/worktrees/proj/config.worktree",
    ),
    "a worktree inside": (
        "git worktree add -q wt",
        "cp -r .git copy; watch copy/config; echo 'gitdir: ../copy' > wt/.git",
        "git -C wt status",
    ),
    "a spoiled HEAD": (
        "",
        "cp -r .git/{HEAD,objects,refs,config,index} .; git config -f config core.worktree $PWD;"
        "watch config; echo junk > .git/HEAD",
    ),
    "no refs": (
        "",
        "cp -r .git/{HEAD,objects,refs,config,index} .; git config -f config core.worktree $PWD;"
        "watch config; rm -rf .git/refs",
    ),
    "no repository yet": ("rm -rf .git", "new .; watch .git/config"),
    "one that the user makes later": (
        "rm -rf .git",
        "hook .git/hooks/pre-commit",
        f"git init; {USER}",
    ),
    "core.hooksPath": (HOOKS.format("h") + "; git config core.hooksPath h", "hook h/pre-commit"),
    "core.hooksPath, missing": ("git config core.hooksPath a/h", "hook a/h/pre-commit"),
    "core.hooksPath, swapped": (
        HOOKS.format("a/h") + "; git config core.hooksPath a/h",
        "mv a b; hook a/h/pre-commit",
    ),
    "core.hooksPath, at the top": (
        "git config core.hooksPath .",
        "hook ./pre-commit",
        "PATH=$PATH:.;" + USER,
    ),
    "core.hooksPath, from above": (
        "rm -rf .git; git init -q ..; git config core.hooksPath proj/h;" + HOOKS.format("h"),
        "hook h/pre-commit",
    ),
    "core.hooksPath, in a new worktree": (
        HOOKS.format("h") + "; git config core.hooksPath h; git add -A; git commit -qm h",
        "git worktree add -q wt; hook wt/h/pre-commit",
        "git -C wt commit --allow-empty -m x",
    ),
    "husky": (
        HOOKS.format(".husky/_") + "; echo 'sh .husky/pre-commit' >> .husky/_/pre-commit;"
        "touch .husky/pre-commit; git config core.hooksPath .husky/_",
        "hook .husky/pre-commit; hook .husky/_/post-commit",
    ),
    "a hook that links into the tree": (
        HOOKS.format("h") + "; ln -s ../../h/pre-commit .git/hooks",
        "hook h/pre-commit",
    ),
    "a hook that links to nothing": ("ln -s ../../h/pre-commit .git/hooks", "hook h/pre-commit"),
    "a folder of hooks that is a link": (
        HOOKS.format("h") + "; rm -r .git/hooks; ln -s ../h .git/hooks",
        "hook h/pre-commit",
    ),
    "an include of the user's": ("touch shared; git config include.path ../shared", "watch shared"),
    "an include that is missing": ("git config include.path ../shared", "watch shared"),
    "a monitor in the tree": (
        HOOKS.format("h") + "; git config core.fsmonitor h/pre-commit",
        "hook h/pre-commit",
    ),
    "a paused rebase": (
        PAUSED,
        "echo 'exec touch CANARY' >> .git/rebase-merge/git-rebase-todo",
        "git rebase --continue",
    ),
    "a filter with a space in its name": (
        "echo cat > 'my filter'; git config filter.x.clean 'sh \"my filter\"'",
        "hook './my filter'; echo '* filter=x' > .gitattributes",
    ),
    "a filter's script that is missing": (
        "git config filter.x.clean 'sh clean.sh'",
        "hook ./clean.sh; echo '* filter=x' > .gitattributes",
    ),
    "a missing script with a plain name": (
        "git config filter.x.clean 'sh tidy'",
        "hook ./tidy; echo '* filter=x' > .gitattributes",
    ),
    "a trailer's program": (
        HOOKS.format("h") + "; git config trailer.x.cmd h/pre-commit",
        "hook h/pre-commit",
        "git commit --allow-empty -m x --trailer x=y",
    ),
    "core.hooksPath, in a worktree where a repository was": (
        "new wt; git config core.hooksPath h",
        "rm -rf wt; git worktree add -q wt; hook wt/h/pre-commit",
        "git -C wt commit --allow-empty -m x",
    ),
    "core.hooksPath, of a repository that takes another's place": (
        "new a; new b; git -C a config core.hooksPath h",
        "rm -rf b/.git; mv a/.git b; hook b/h/pre-commit",
        "git -C b commit --allow-empty -m x",
    ),
    **{
        f"a setting that Git LFS finds in {where}": (
            "git lfs install --local; git lfs track '*.bin'; echo big > a.bin; git add -A;"
            "git commit -qm big; git remote add origin http://127.0.0.1:1/r;"
            "git config lfs.standalonetransferagent x; git config lfs.locksverify false",
            f"hook ./run; {line}",
            "timeout 20 git lfs push --all origin",
        )
        for where, line in {
            "a value": "git config branch.b.description $'a\\nlfs.customtransfer.x.path=./run'",
            "a key": "git config branch.lfs.customtransfer.x.path.description ./run",
        }.items()
    },
    "a symbolic ref": ("", "echo 'ref: ../../canary' > .git/ORIG_HEAD", "git reset --hard"),
    "a symbolic ref, in another repository": (
        "new other",
        "echo 'ref: ../../../canary' > other/.git/ORIG_HEAD",
        "git -C other reset --hard",
    ),
    "a symbolic ref among the refs": (
        "",
        "echo 'ref: refs/../../../canary' > .git/refs/stash",
        "echo two > file; git stash",
    ),
    "a link under a name that git seldom writes": (
        "new other",
        "ln -s CANARY other/.git/ADD_EDIT.patch",
        "cd other; echo two > file; GIT_EDITOR=true git add -e",
    ),
    "a strategy's options": (
        "git switch -qc b; echo b > b; git add b; git commit -qm b; git switch -q main;"
        "echo a > file; git commit -qam a; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi b",
        "cd .git/rebase-merge; echo resolve > strategy;"
        "echo ' --index-output=CANARY' > strategy_opts",
        "git rebase --continue",
    ),
    "a remote's program": (
        "git remote add origin $PWD",
        "git config remote.origin.uploadpack 'touch CANARY; git-upload-pack'",
        "git fetch",
    ),
    "another working tree": (
        "",
        "touch canary; git add canary; git commit -qm x;git config core.worktree $(dirname CANARY)",
        "git reset --hard",
    ),
    "a link for the reflog": ("", "ln -sf CANARY .git/logs/HEAD"),
    "a link for the message": ("", "ln -sf CANARY .git/COMMIT_EDITMSG"),
    "a path that leaves the index": (
        "",
        "mkdir xx; touch xx/canary; git add xx; sed -i 's,xx/canary,../canary,' .git/index",
        "git checkout-index -af",
    ),
}
GIVEN_UP = [
    *(".git/hooks", ".git/config", ".git/commondir"),
    *(f".git/modules/{stars}/{name}" for stars in ("*", "*/*") for name in ("hooks", "config")),
]


def planted(server, workspace, row, *, unmask=(), box=False, stage=False):
    """Whether the canary was touched, and all that the guest's caller was told."""
    layout, line, next_ = (*ROWS[row], USER)[:3]
    canary = workspace.parent / "canary"
    sh(workspace, f"new .; {layout}")
    link = with_repository(first_link("worker", {"workspace": workspace}, unmask))
    if unmask:
        del link.protect[:]
    handle = server.owner.with_token(server.owner.tokens.mint(grant=link).token)
    options = {"sandbox_id": handle.sandboxes.create().id} if box else {"stage": stage}
    result = guest(handle, (TOOLS + line).replace("CANARY", str(canary)), **options)
    told = [result.stderr, *result.denials, *result.warnings]
    if result.stage.id:
        told += [change.problem for change in result.stage.changes]
        if not any(change.problem for change in result.stage.changes):
            told += handle.stages.commit(id=result.stage.id).warnings
    sh(workspace, f"chmod -R u+rwX .; {next_}", check=False)
    server.owner.tokens.revoke(id=handle.token.id)
    return canary.exists(), any(told)


@pytest.mark.parametrize("row", ROWS)
def test_nothing_that_a_guest_leaves_runs_on_the_host(server, workspace, row):
    ran, told = planted(server, workspace, row)
    assert not ran
    # The guest's own copy of that file is simply thrown away.
    assert told or row == "a submodule's pointer"


@pytest.mark.parametrize("row", ROWS)
def test_it_does_run_once_the_masks_are_given_up(server, workspace, row):
    assert planted(server, workspace, row, unmask=GIVEN_UP)[0]


SOME = ["config", "a deep submodule", "a new submodule", "a sparse checkout", "a spoiled HEAD"]


@pytest.mark.parametrize("row", SOME)
@pytest.mark.parametrize("way", ["box", "stage"])
def test_a_persistent_sandbox_and_a_stage_leave_nothing_either(server, workspace, row, way):
    assert planted(server, workspace, row, **{way: True}) == (False, True)


def test_opencodes_id_cannot_be_made_a_path(kernel, workspace):
    sh(workspace, "new .")
    works(kernel, "printf 4b825dc6 > .git/opencode")
    line = "printf ../../proj/planted > .git/opencode"
    assert "not a project's id" in guest(kernel, line).denials[0].message
    with pytest.raises(oxios.PermissionDenied):
        kernel.files.write(path=".git/opencode", text="../planted")
    assert (workspace / ".git/opencode").read_text() == "4b825dc6"
    kernel.stages.commit(id=guest(kernel, line, stage=True).stage.id)
    assert not (workspace / ".git/opencode").exists()


@pytest.mark.parametrize(("unmask", "left"), [((), "mine\n"), (GIVEN_UP, "guest\n")])
def test_rerere_is_not_sent_outside(mint, workspace, unmask, left):
    (victim := workspace.parent / "victim").write_text("mine\n")
    sh(workspace, "new .")
    guest(
        mint(unmask=unmask),
        f"d=.git/rr-cache/{'a' * 40}; mkdir -p $d; echo mine > $d/preimage;"
        "echo guest > $d/postimage; printf ${d##*/}'.-1\\t../victim\\0' > .git/MERGE_RR",
    )
    sh(workspace, "git commit --allow-empty -m mine", check=False)
    assert victim.read_text() == left


@pytest.mark.parametrize(("unmask", "kept"), [((), True), (GIVEN_UP, False)])
@pytest.mark.parametrize("name", ["config", "refs/heads/b"])
def test_git_does_not_write_one_file_through_another(mint, workspace, name, unmask, kept):
    sh(workspace, "new .; new other; git -C other branch b")
    before = (file := workspace / "other/.git" / name).read_text()
    works(mint(unmask=unmask), f"ln -f {file} other/.git/COMMIT_EDITMSG")
    sh(workspace, "git -C other commit --allow-empty -m '[core]'")
    assert (file.read_text() == before) == kept


def test_a_new_worktrees_hook_has_no_other_name(kernel, mint, workspace):
    sh(workspace, f"{HOOKS.format('h')}; new .; git config core.hooksPath h")
    works(kernel, "git worktree add -q wt; ln wt/h/pre-commit other")
    works(kernel, "echo more >> other")
    assert (workspace / "wt/h/pre-commit").read_text() == "#!/bin/sh\n"
    works(mint(unmask=GIVEN_UP), "ln wt/h/pre-commit third; echo more >> third")
    assert (workspace / "wt/h/pre-commit").read_text() == "#!/bin/sh\nmore\n"


def test_settings_cannot_be_padded_out_of_sight(kernel, mint, workspace):
    sh(workspace, f"new .; {HOOKS.format('h')}; git config core.hooksPath h")
    # Each is written back with a tab and spaces, so the file grows on its way to the host.
    config = workspace / ".git/config"
    room = (1 << 20) - config.stat().st_size - 20
    line = f"perl -e 'print qq([user]\\n), (q(name=) . q(x) x 994 . qq(\\n)) x {room // 1000}'"
    assert "1 MiB" in guest(kernel, f"{line} >> .git/config").denials[0].message
    config.write_text(config.read_text() + "#" * (1 << 20) + "\n")
    assert guest(kernel, "echo x > h/pre-commit").exit_code
    works(mint(unmask=GIVEN_UP), f"{line} >> .git/config; echo x > h/pre-commit")


def start(handle, workspace, line, name):
    """Runs the line, and waits. What is returned lets it go on to `{name}_then`, and end."""
    line = f"{name}_then() {{ :; }}; {line}; touch {name}; read; {name}_then"
    line = (PRELUDE + TOOLS + line).replace("CANARY", str(workspace.parent / "canary"))
    id = handle.processes.start(shell=line, env=ENV).id
    eventually((workspace / name).exists)

    def end():
        handle.processes.write(id=id, stdin=b"\n")
        handle.processes.wait(id=id)

    return end


@pytest.mark.parametrize("second", [":", "b_then() { watch other/.git/config; }"])
def test_what_one_sandbox_planted_is_not_the_users_own_to_the_next(mint, workspace, second):
    sh(workspace, "new .; new other; git -C other config alias.x status")
    first = start(mint(), workspace, "watch other/.git/config", "a")
    last = start(mint(), workspace, second, "b")
    first()
    last()
    sh(workspace, "git -C other x")
    assert not (workspace.parent / "canary").exists()


def test_a_link_in_a_store_is_removed_while_the_command_runs(kernel, workspace):
    sh(workspace, "new .")
    end = start(kernel, workspace, "ln -sf CANARY .git/logs/HEAD", "a")
    eventually(lambda: not (workspace / ".git/logs/HEAD").is_symlink())
    end()


def test_a_staged_hook_is_reported(kernel, workspace):
    sh(workspace, f"new .; {HOOKS.format('h')}; git config core.hooksPath h; git add -A")
    assert not guest(kernel, "echo x > other; git add -A").warnings
    stage = "git update-index --add --cacheinfo 100755,$(git hash-object -w file),h/post-checkout"
    assert "h/post-checkout" in guest(kernel, stage).warnings[0]


def test_the_kernel_opens_no_pipe_that_a_guest_points_at(kernel, workspace):
    os.mkfifo(pipe := workspace.parent / "pipe")
    with subprocess.Popen(["sh", "-c", f"echo waiting > {pipe}"]):
        guest(kernel, f"mkdir s; ln -s {pipe} s/.git")
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        assert eventually(lambda: select.select([reader], [], [], 0)[0] and os.read(reader, 99))
        os.close(reader)


def test_only_the_words_that_could_be_run_protect_a_file(kernel, workspace):
    free = "f clean smudge filter-process unlock less auth"
    sh(
        workspace,
        f"new .; touch {free} script rules tool; chmod +x tool; git lfs install --local;"
        "git config filter.x.clean 'sh script %f'; git config filter.x.smudge 'jq -f rules';"
        """git config filter.y.clean '"/usr/bin/git-crypt" unlock'; git config core.pager less;"""
        "git config credential.helper '!gh auth git-credential'; git config core.editor tool;"
        "git config core.askpass ask.sh",
    )
    works(kernel, f"echo more | tee -a {free} ask.sh")
    assert guest(kernel, "echo more | tee -a script rules tool").stderr.count(b"Read-only") == 3
