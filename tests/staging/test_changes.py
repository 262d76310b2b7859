import json
import os
import subprocess
import sys

import pytest

from oxios_sandbox.errors import BadInput, Missing, SandboxError, Unenforceable
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import Spec, View
from oxios_sandbox.staging.stage import Stage, stages
from staging.staged import run, sh, snapshot, start, view_of


def listed(stage, proj):
    changes = stage.outcome().changes
    return [f"{c.action} {c.kind} {os.path.relpath(c.path, proj)}" for c in changes]


def test_the_preview_lists_every_change_and_discarding_leaves_the_originals(root, proj):
    sh(proj, "mkdir -p gone/deep redone; for f in a b c gone/deep/x redone/y; do echo 1 >$f; done")
    before = snapshot(proj)
    script = "echo 2 >a; rm b; chmod +x c; rm -r gone redone; mkdir new redone; ln -s a new/link"
    stage = run(root, proj, script)
    assert listed(stage, proj) == [
        "modified file a",
        "deleted file b",
        "mode file c",
        "deleted folder gone",
        "deleted folder gone/deep",
        "deleted file gone/deep/x",
        "added folder new",
        "added link new/link",
        "deleted file redone/y",
    ]
    stage.discard()
    assert (snapshot(proj), os.listdir(root)) == (before, [])


def test_a_copy_up_that_changes_nothing_is_no_change(root, proj):
    sh(proj, "mkdir -p d/e; echo 1 >a; echo 1 >b; echo 1 >d/e/f; ln -s a link")
    script = "touch a; cp b t; mv t b; rm -r d; mkdir -p d/e; echo 1 >d/e/f; ln -sfn a link"
    assert listed(run(root, proj, script), proj) == []


def test_git_applies_the_diff_and_gets_the_same_tree(root, proj):
    before = r"""
        seq 50 >long; printf 'a\r\nb' >crlf; printf 'caf\351\n' >latin; echo 1 >'a b'; echo 1 >tool
        echo 1 >becomes-link; ln -s long link; : >empty; echo 1 >becomes-folder; echo 1 >gone
    """
    script = r"""
        sed -i '2d;40s/$/!/' long; printf 'a\r\nc' >crlf; printf 'th\351\n' >latin; echo 2 >'a b'
        chmod +x tool; ln -sf long becomes-link; ln -sf crlf link; rm empty gone becomes-folder
        mkdir becomes-folder; echo x >becomes-folder/é; : >'new empty'
        echo x >"$(printf 'odd\377\n"name')"
    """
    twin = proj.with_name("twin")
    twin.mkdir()
    sh(proj, before)
    sh(twin, before + script)
    diff = run(root, proj, script).outcome().diff
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff, cwd=proj, check=True)
    assert snapshot(proj) == snapshot(twin)


def test_a_capped_diff_still_applies_and_says_what_it_lacks(root, proj, files):
    stage = start(root, proj, r"seq 999 >big; printf '\0' >binary; echo 1 >small")
    outcome = stage.seal(files, max_diff_bytes=500)
    assert outcome.diff_truncated
    assert [change.in_diff for change in outcome.changes] == [False, False, True]
    subprocess.run(["git", "apply"], input=outcome.diff, cwd=proj, check=True)
    assert os.listdir(proj) == ["small"]


def test_an_edit_is_not_crowded_out_of_the_diff_by_new_files(root, proj, files):
    sh(proj, "echo 1 >z")
    stage = start(root, proj, "for n in $(seq 20); do echo >a$n; done; echo edited >z")
    assert b"+edited" in stage.seal(files, max_diff_bytes=500).diff


def test_the_diff_applies_when_a_binary_file_is_in_the_way(root, proj):
    sh(proj, r"printf '\0' >a; mkdir b; printf '\0' >b/x")
    diff = run(root, proj, "rm -r a b; mkdir a; echo 1 | tee a/x b >c").outcome().diff
    subprocess.run(["git", "apply"], input=diff, cwd=proj, check=True)
    assert sorted(snapshot(proj)) == ["a", "b", "b/x", "c"]


def test_the_diff_never_shows_hidden_or_outside_content(root, proj):
    sh(proj, "echo canary >.env; echo canary >../outside; ln -s ../outside link")
    script = "echo more >>.env; rm link; echo x >link; ln -s ../outside other"
    assert b"canary" not in run(root, proj, script).outcome().diff
    assert b"canary" in run(root, proj, script, hide=[]).outcome().diff


def test_pipes_are_left_out_and_closed_modes_are_kept(root, proj, files):
    script = "mkfifo pipe; mkdir shut; echo x >shut/f; ln shut/f twin; chmod 0 shut/f shut"
    stage = run(root, proj, script)
    assert stage.outcome().left_out == [f"{proj}/pipe"]
    assert b"+x\n" in stage.outcome().diff
    stage.commit(files)
    assert [(proj / name).stat().st_mode for name in ("shut", "twin")] == [0o40000, 0o100000]
    (proj / "shut").chmod(0o700)
    assert sorted(snapshot(proj)) == ["shut", "shut/f", "twin"]


def test_a_bottomless_tree_is_refused_and_can_be_discarded(root, proj, files):
    script = 'p=$(printf "d/%.0s" $(seq 1100)); mkdir -p $p; cd $p; mkdir -p $p'
    stage = run(root, proj, script)
    with pytest.raises(BadInput, match="too long"):
        stage.commit(files)
    stage.discard()
    assert (os.listdir(proj), os.listdir(root)) == ([], [])


def test_a_single_writable_file_is_refused(root, proj):
    sh(proj, "echo 1 >a")
    with pytest.raises(Unenforceable, match="single file"):
        Stage.create(str(root), view_of(proj, write=["a"]), {})


def test_a_folder_with_a_mount_inside_is_refused(root):
    with pytest.raises(Unenforceable, match="another mount inside"):
        Stage.create(str(root), View(write=("/",)), {})


def test_a_file_system_without_attributes_is_refused(root, proj):
    root.mkdir()
    code = (
        "from oxios_sandbox.spec import View; from oxios_sandbox.staging.stage import Stage;"
        f"Stage.create('{root}', View(write=('{proj}',)), {{}})"
    )
    argv = ["unshare", "-Urm", "sh", "-c", 'mount -t ramfs none "$0" && "$@"', root]
    done = subprocess.run([*argv, sys.executable, "-c", code], capture_output=True, text=True)
    assert "takes no extended attributes" in done.stderr


def test_stages_are_not_kept_where_the_run_could_reach_them(proj):
    with pytest.raises(Unenforceable, match="could reach"):
        Stage.create(str(proj / "state"), view_of(proj), {})
    assert listed(run(proj / "state", proj, "echo >a", hide=["state"]), proj) == ["added file a"]


def test_nested_grants_share_one_overlay_and_separate_ones_get_their_own(root, proj):
    sh(proj, "mkdir -p sub ../other; echo 1 >sub/file")
    write = ["sub/file", "sub", ".", "../other"]
    stage = run(root, proj, "echo 2 >sub/file; echo 2 >../other/new", write=write)
    overlays = stage.confine(Spec(view_of(proj, write=write))).overlays
    assert [overlay.folder for overlay in overlays] == [str(proj.with_name("other")), str(proj)]
    stage.commit(Files(view_of(proj, write=write)))
    assert (proj / "sub/file").read_text() == (proj / "../other/new").read_text() == "2\n"


def test_a_running_stage_survives_recovery_and_an_abandoned_one_does_not(root, proj):
    stage = Stage.create(str(root), view_of(proj), {})
    Stage(str(root), stage.id).recover()
    assert [found.id for found in stages(str(root))] == [stage.id]
    stage._running.close()
    Stage(str(root), stage.id).recover()
    assert not os.listdir(root)


def test_a_stage_of_a_newer_format_is_left_alone(root, proj):
    stage = run(root, proj, "echo >a")
    (root / stage.id / "stage.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(SandboxError, match="format 2"):
        Stage(str(root), stage.id)
    assert (list(stages(str(root))), os.listdir(root)) == ([], [stage.id])
    with pytest.raises(Missing):
        Stage(str(root), f"../stages/{stage.id}")
