"""A shared project's files belong to a group that a sandbox cannot name."""

import os

import pytest

from oxios_sandbox.errors import BadInput
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import Overlay
from oxios_sandbox.staging import baseline, foreign
from oxios_sandbox.staging.baseline import Node
from oxios_sandbox.staging.stage import Stage
from staging.staged import run, sh, snapshot, start, view_of


@pytest.fixture
def group():
    others = [4242] if os.geteuid() == 0 else [g for g in os.getgroups() if g != os.getegid()]
    if not others:
        pytest.skip("this user has only one group")
    return others[0]


def test_a_staged_run_changes_them_and_a_commit_keeps_their_group(kernel, workspace, group):
    sh(workspace, "mkdir -p src/deep; for f in a b c same; do echo 1 >src/deep/$f; done")
    sh(workspace, f"ln -s a src/deep/link; chgrp -hR {group} .; chmod g+s . src src/deep")
    before = snapshot(workspace)
    script = "cd src/deep && echo 2 >>a && rm b && mv c d && mv link moved && echo 3 >new"
    result = kernel.exec.run(shell=script, stage=True)
    assert (result.exit_code, result.stderr, snapshot(workspace)) == (0, b"", before)
    changed = {os.path.basename(change.path) for change in result.stage.changes}
    assert changed == {"a", "b", "c", "d", "link", "moved", "new"}
    kernel.stages.commit(id=result.stage.id)
    files = [workspace / "src/deep" / name for name in ("a", "d", "new")]
    assert [file.read_text() for file in files] == ["1\n2\n", "1\n", "3\n"]
    assert {file.stat().st_gid for file in files} == {group}


def test_a_dry_run_finds_those_that_came_since_the_last(kernel, workspace, group):
    sh(workspace, "for d in $(seq 20); do mkdir $d; echo 1 >$d/a; done")
    for _ in range(3):
        assert not kernel.exec.run(argv=["true"], dry_run=True).stage.changes
    sh(workspace, f"mkdir -p 2/new; echo 1 >2/new/b; chgrp -R {group} 1/a 2/new 3")
    result = kernel.exec.run(shell="for f in 1/a 2/new/b 3/a; do echo 2 >>$f; done", dry_run=True)
    assert (result.exit_code, result.stderr) == (0, b"")
    assert [change.path for change in result.stage.changes] == ["1/a", "2/new/b", "3/a"]


@pytest.mark.parametrize("dry", [False, True])
def test_nothing_in_a_hidden_folder_is_copied_or_compared(root, proj, group, dry):
    sh(proj, f"mkdir .env; echo 1 >.env/canary; echo 1 >plain; chgrp -R {group} .")
    stage = Stage.create(str(root), view_of(proj), {}, dry=dry)
    upper = stage.overlays[0].upper
    assert os.listdir(upper) == ["plain"]
    sh(upper, "echo x >.env")
    assert [c.path for c in stage.review(Files(view_of(proj))).changes] == [f"{proj}/.env"]
    stage.discard()


@pytest.mark.parametrize("seen_before", [False, True])
def test_a_dry_run_has_a_limit_on_those_that_are_not_hidden(
    root, proj, group, monkeypatch, seen_before
):
    def dry_run(**grant):
        Stage.create(str(root), view_of(proj, **grant), {}, dry=True).discard()

    sh(proj, f"mkdir $(seq 20) .env; touch .env/a .env/b 1/a; chgrp {group} .env/* 1/a")
    for _ in range(2 * seen_before):
        dry_run(), dry_run(hide=())
    monkeypatch.setattr(baseline, "MAX_ENTRIES", 2)
    dry_run()
    with pytest.raises(BadInput, match="more than 2 files of other users"):
        dry_run(hide=())


def test_what_someone_else_does_to_an_untouched_one_is_no_change(root, proj, group):
    sh(proj, f"mkdir d gone; echo 1 >d/a; echo 1 >d/b; echo 1 >gone/c; chgrp -R {group} .")
    stage = start(root, proj, "echo 2 >d/a")
    sh(proj, "echo 3 >d/b; rm -r gone")
    assert [c.path for c in stage.seal(Files(view_of(proj))).changes] == [f"{proj}/d/a"]


def test_hidden_files_and_those_past_the_limit_are_not_copied(root, proj, group, monkeypatch):
    monkeypatch.setattr(foreign, "MAX_BYTES", 10)
    sh(proj, f"echo 1 >.env; echo 1 >small; seq 10 >large; chgrp -R {group} .")
    stage = start(root, proj, "true")
    assert os.listdir(stage.overlays[0].upper) == ["small"]
    stage.discard()


def test_a_copy_gives_no_access_that_the_guest_lacked(root, proj):
    if os.geteuid():
        pytest.skip("only root can make another user's files")
    sh(proj, "mkdir closed; for f in secret fixed open closed/open; do echo 1 >$f; done")
    sh(proj, "chown -R 4242:4242 *; chmod 600 secret; chmod 666 open closed/open")
    script = "if cat secret || touch fixed || touch closed/new; then exit 1; fi; echo 2 >open"
    assert [c.path for c in run(root, proj, script).outcome().changes] == [f"{proj}/open"]


def test_nothing_is_copied_through_a_link_that_stood_in_for_a_folder(proj, tmp_path):
    def swapping():
        # The link is copied as it is, and the folder is back in time for what it holds.
        if (upper / "d").is_symlink() and (proj / "d").is_symlink():
            sh(proj, "rm d; mv real d")

    upper, outside = tmp_path / "upper", tmp_path / "outside"
    sh(proj, f"mkdir {upper} {outside} real; echo 1 >real/a; ln -s {outside} d")
    entries = [(f"{proj}/d", Node.at(f"{proj}/real")), (f"{proj}/d/a", Node.at(f"{proj}/real/a"))]
    foreign.Copies(Overlay(str(proj), str(upper), ""), entries, swapping)
    assert (proj / "d/a").exists() and not os.listdir(outside)


def test_changing_one_past_the_limit_names_the_cause(kernel, workspace, group):
    sh(workspace, f"truncate -s {foreign.MAX_BYTES + 1} large; chgrp {group} large")
    result = kernel.exec.run(shell="echo 1 >>large", dry_run=True)
    assert result.exit_code and "another user or group" in result.hints[0].message
