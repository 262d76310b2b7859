"""Commands that run at the same time, where one could vouch for another or hold it up."""

from contextlib import ExitStack

import pytest

from repos import guest, running, sh, shell, works


def test_a_guests_own_setting_holds_nothing_once_it_is_gone(kernel, workspace):
    sh(workspace, "new .; new other; mkdir other/h")
    with ExitStack() as second:
        with running(kernel, shell("git -C other config core.hooksPath h")):
            second.enter_context(running(kernel))
        works(kernel, "rm -r other")


def test_a_guests_setting_holds_nothing_in_another_workspace(mint, workspace):
    sh(workspace, "new .; new other; new ../theirs; mkdir ../theirs/src")
    handle, line = mint(), "cd other; ln -s ../../theirs/src h; git config core.hooksPath h"
    with running(handle, shell(line)), running(handle.narrow(write=[workspace / "other"])):
        works(mint(workspace=workspace.parent / "theirs"), "touch src/new")


@pytest.mark.parametrize("guarded", [True, False])
def test_an_older_command_vouches_for_nothing_in_a_folder_that_it_cannot_write(
    mint, workspace, guarded
):
    sh(workspace, "new .; new other; git config core.hooksPath h")
    handle = mint(unmask=() if guarded else [".git/config", ".git/hooks"])
    plant = "git -C other config core.pager planted"
    with running(handle.narrow(protect=["./other"])):
        guest(handle, "git worktree add other/wt; mkdir other/wt/h; touch other/wt/h/pre-commit")
        assert (workspace / "other/wt/h/pre-commit").exists() != guarded
        with ExitStack() as second, running(handle, shell(plant)):
            second.enter_context(running(handle, shell(after=plant)))
    assert bool(sh(workspace, "git -C other config core.pager", check=False)) != guarded


@pytest.mark.parametrize("guarded", [True, False])
def test_a_missing_hook_cannot_be_made_while_its_setting_is_out(mint, workspace, guarded):
    sh(workspace, "new .; new other; git -C other config core.hooksPath ../h")
    handle = mint(unmask=() if guarded else [".git/config", ".git/hooks"])
    out, back = (
        "cp other/.git/config other/was; : > other/.git/config",
        "mv other/was other/.git/config",
    )
    with running(handle.narrow(write=[workspace / "other"]), shell(out, back)):
        guest(handle, "mkdir h; touch h/pre-commit")
    assert (workspace / "h").exists() != guarded
