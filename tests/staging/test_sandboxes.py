"""A persistent sandbox that stages its changes over many commands."""

import os

import pytest

import oxios
from harness import Sleeper, eventually


@pytest.fixture
def staged(kernel, workspace):
    (workspace / "old").write_text("1\n")
    (workspace / "gone").write_text("1\n")
    return kernel.sandboxes.create(stage=True).id


def run(kernel, box, line):
    result = kernel.exec.run(shell=line, sandbox_id=box)
    assert result.exit_code == 0, result
    return result.stdout.decode()


def changed(kernel, box):
    return {each.path: each.action for each in kernel.sandboxes.diff(id=box).stage.changes}


def test_changes_add_up_until_a_commit_and_the_sandbox_goes_on(kernel, staged, workspace):
    run(
        kernel,
        staged,
        "echo 2 >> old; mkdir -m 0 closed; echo kept > /tmp/a; cp /tmp/a ~/a; ln ~/a ~/b",
    )
    run(kernel, staged, "rm gone; git config --global user.name kept")
    kernel.files.write(path="new", text="3\n", sandbox_id=staged)
    assert sorted(os.listdir(workspace)) == ["gone", "old"] and not kernel.stages.list().stages
    expected = {"old": "modified", "gone": "deleted", "new": "added", "closed": "added"}
    assert changed(kernel, staged) == expected
    assert "+2" in kernel.sandboxes.diff(id=staged).stage.diff
    assert run(kernel, staged, "stat -c %a closed; rmdir closed") == "0\n"

    assert kernel.sandboxes.commit(id=staged).changes == 3
    assert {p.name: p.read_text() for p in workspace.iterdir()} == {"old": "1\n2\n", "new": "3\n"}
    assert changed(kernel, staged) == {}
    assert run(kernel, staged, "cat /tmp/a ~/b; git config user.name") == "kept\n" * 3
    run(kernel, staged, "echo 4 >> new")
    kernel.sandboxes.commit(id=staged)
    assert (workspace / "new").read_text() == "3\n4\n"


def test_a_reset_ends_its_processes_and_shows_the_real_files_again(kernel, staged, workspace):
    sleeper = Sleeper()
    kernel.processes.start(argv=sleeper.argv, sandbox_id=staged)
    run(kernel, staged, "echo 2 > old; rm gone")
    eventually(sleeper.count)
    assert len(changed(kernel, staged)) == 2 and sleeper.count()
    kernel.sandboxes.reset(id=staged)
    assert not sleeper.count()
    assert run(kernel, staged, "cat old gone") == "1\n1\n" and changed(kernel, staged) == {}


def test_a_refused_commit_loses_nothing(kernel, staged, workspace):
    run(kernel, staged, "echo 2 > old")
    reviewed = kernel.sandboxes.diff(id=staged).digest
    run(kernel, staged, "echo 3 > old")
    with pytest.raises(oxios.Conflict, match="digest"):
        kernel.sandboxes.commit(id=staged, digest=reviewed)
    run(kernel, staged, "echo 2 > old; echo 2 > gone")
    (workspace / "gone").write_text("the user's\n")
    with pytest.raises(oxios.Conflict, match="gone"):
        kernel.sandboxes.commit(id=staged)
    assert run(kernel, staged, "cat old gone") == "2\n2\n"
    assert (workspace / "old").read_text() == "1\n"

    kernel.sandboxes.reset(id=staged)
    run(kernel, staged, "echo 2 > old")
    assert kernel.sandboxes.commit(id=staged, digest=reviewed).changes == 1


def test_what_is_protected_is_not_committed(mint, workspace):
    kernel = mint(protect=["./later"])
    box = kernel.sandboxes.create(stage=True).id
    run(kernel, box, "echo 1 > later; echo 1 > plain")
    with pytest.raises(oxios.PermissionDenied):
        kernel.sandboxes.commit(id=box)
    run(kernel, box, "rm later")
    kernel.sandboxes.commit(id=box)
    assert os.listdir(workspace) == ["plain"]


def test_closing_discards_and_a_timeout_keeps(server, kernel, staged, workspace):
    run(kernel, staged, "touch a")
    kernel.sandboxes.close(id=staged)
    assert not kernel.stages.list().stages
    run(kernel, box := kernel.sandboxes.create(stage=True, timeout_seconds=2).id, "touch b")
    (waiting,) = eventually(lambda: kernel.stages.list().stages)
    with pytest.raises(oxios.Conflict, match="timed out"):
        kernel.sandboxes.diff(id=box)
    kernel.stages.commit(id=waiting.id)
    assert sorted(os.listdir(workspace)) == ["b", "gone", "old"]


def test_only_its_token_and_those_above_it_reach_it(kernel, staged):
    for tool in ("diff", "commit", "reset"):
        with pytest.raises(oxios.NotFound):
            kernel.narrow().call(f"sandboxes.{tool}", {"id": staged})
        with pytest.raises(oxios.InvalidRequest, match="stages nothing"):
            kernel.call(f"sandboxes.{tool}", {"id": kernel.sandboxes.create().id})
        kernel.call(f"sandboxes.{tool}", {"id": staged})


def test_root_in_an_image_stages_a_volume_and_keeps_its_own_files(server, mint, small_tar):
    assert server.cli("image", "import", small_tar, "--name", "staged").returncode == 0
    kernel = mint(images=["staged"], root=True, volume="staged", workspace=".")
    box = kernel.sandboxes.create(image="staged", root=True, stage=True).id
    made = "mkdir -m 700 d /d /tmp/d; echo 1 | cat > d/f; chown -R 1000 d /d /tmp/d"
    owners = run(kernel, box, f"{made}; stat -c %u /d /tmp/d")
    assert changed(kernel, box) == {"d": "added", "d/f": "added"}
    kernel.sandboxes.commit(id=box)
    assert kernel.files.read(path="d/f").text == "1\n"
    assert run(kernel, box, "stat -c %u /d /tmp/d") == owners
    once = kernel.exec.run(shell="mkdir -m 700 e; touch e/f; chown 5 e", root=True, dry_run=True)
    assert [each.path for each in once.stage.changes] == ["e", "e/f"]
