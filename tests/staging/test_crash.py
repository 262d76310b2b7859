import itertools
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from oxios_sandbox.staging.disk import remove_tree
from oxios_sandbox.staging.stage import stages
from staging.staged import run, sh, snapshot

BEFORE = "mkdir gone ro; for f in a gone/x turns ro/y; do echo old $f >$f; done; chmod 555 ro"
SCRIPT = """
    echo new >a; echo new >added; rm -r gone turns; mkdir turns; ln -s a turns/link; chmod 500 turns
    chmod u+w ro; rm ro/y; chmod u-w ro
"""


@contextmanager
def crasher(root, proj):
    argv = [sys.executable, "-m", "staging.crash", root, proj]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=Path(__file__).parents[1], **pipes) as child:

        def killed(action, step):
            print(action, step, file=child.stdin, flush=True)
            return {"killed\n": True, "finished\n": False}[child.stdout.readline()]

        yield killed


def fresh(root, proj):
    for folder in (root, proj):
        remove_tree(str(folder))
        folder.mkdir()
    sh(proj, BEFORE)
    return run(root, proj, SCRIPT)


@pytest.mark.parametrize("place", ["root", "far_root"])
def test_a_commit_killed_at_any_step_loses_neither_version(request, place, proj, files):
    root = request.getfixturevalue(place)
    stage = fresh(root, proj)
    old = snapshot(proj)
    stage.commit(files)
    new = snapshot(proj)
    halfway = 0
    with crasher(root, proj) as killed:
        for step in itertools.count():
            stage = fresh(root, proj)
            assert killed("commit", step)
            halfway += snapshot(proj) not in (old, new)
            if not list(stages(str(root))):
                # Only the stage's own rubbish was still to be removed.
                break
            stage.recover()
            if os.listdir(root):
                assert snapshot(proj) == old, step
                stage.commit(files)
            assert snapshot(proj) == new, step
    assert snapshot(proj) == new
    assert halfway >= 8


def crash_late_in_the_commit(killed, stage, proj):
    step = 0
    while killed("commit", step) and not (proj / "turns/link").is_symlink():
        stage.recover()
        step += 1
    return step


def test_recovery_can_itself_be_killed_at_any_step(root, proj):
    stage = fresh(root, proj)
    old = snapshot(proj)
    with crasher(root, proj) as killed:
        late = crash_late_in_the_commit(killed, stage, proj)
        for step in itertools.count():
            interrupted = killed("recover", step)
            stage.recover()
            assert snapshot(proj) == old, step
            if not interrupted:
                break
            assert killed("commit", late)
    assert step >= 8


def test_work_done_between_a_crash_and_its_recovery_is_kept(root, proj):
    stage = fresh(root, proj)
    with crasher(root, proj) as killed:
        crash_late_in_the_commit(killed, stage, proj)
    (proj / "a").write_text("my own work")
    stage.discard()
    (original,) = proj.glob("a.oxios-original-*")
    assert ((proj / "a").read_text(), original.read_text()) == ("my own work", "old a\n")


def test_a_half_made_stage_goes_at_once_but_not_one_that_is_about_to_be_locked(root):
    half, new = (root / f"stage_{digit * 24}" for digit in "01")
    (half / "0/upper").mkdir(parents=True)
    new.mkdir()
    assert not list(stages(str(root)))
    assert os.listdir(root) == [new.name]
