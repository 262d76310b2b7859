"""The user and a guest use one repository at the same time."""

import pytest

from harness import eventually
from repos import ENV, guest, sh, works


@pytest.fixture
def start(clone, workspace):
    def start(line):
        wait = "after() { until [ -e $1 ]; do sleep 0.02; done; };"
        id = clone.processes.start(shell=f"{wait} touch up; {line}", env=ENV).id
        eventually((workspace / "up").exists)
        return lambda: clone.processes.wait(id=id)

    sh(workspace, "printf 'up\\ngo\\n' >> .git/info/exclude")
    return start


def test_a_guest_writes_to_a_copy_of_the_configuration(start, workspace):
    wait = start("echo '[core]fsmonitor=x' >> .git/config && touch wrote; after go")
    eventually((workspace / "wrote").exists)
    assert "fsmonitor" not in (workspace / ".git/config").read_text()
    (workspace / "go").touch()
    wait()


def test_the_users_git_config_opens_no_gap(start, workspace):
    wait = start("until [ -e go ]; do echo '[core]fsmonitor=x' > .git/config; done")
    for number in range(20):
        # The kernel takes git's lock to look at the guest's change, and git does not wait for it.
        line = f"git config alias.a{number} x && echo set"
        eventually(lambda line=line: sh(workspace, line, check=False))
        assert not sh(workspace, "git config core.fsmonitor", check=False)
    (workspace / "go").touch()
    wait()
    assert sh(workspace, "! git config core.fsmonitor; git config -l | grep -c alias") == "20\n"


def test_each_sees_the_others_work(start, workspace):
    wait = start(
        "git switch -qc b; echo 1 > a; git add a;"
        "until git ls-files | grep -q mine && git config alias.x; do sleep 0.02; done;"
        "git commit -qm both"
    )
    eventually(lambda: sh(workspace, "git --no-optional-locks status -sb") == "## b\nA  a\n")
    sh(workspace, "touch mine; git add mine; git config alias.x y")
    wait()
    assert sh(workspace, "git show --format= --name-only; git status -s") == "a\nmine\n"


def test_changes_at_the_same_moment_are_merged(clone, workspace):
    # A lock that the user's git holds keeps the two apart until both have happened.
    sh(
        workspace,
        "touch a b; cp .git/index next; GIT_INDEX_FILE=next git add b; mv next .git/index.lock",
    )
    id = clone.processes.start(shell="git add a; touch up; read", env=ENV).id
    eventually((workspace / "up").exists)
    sh(workspace, "mv .git/index.lock .git/index; rm up")
    clone.processes.write(id=id, stdin=b"\n")
    clone.processes.wait(id=id)
    assert sh(workspace, "git status -s") == "A  a\nA  b\n"


def test_a_new_submodule_waits_until_it_has_been_checked(start, workspace, tmp_path):
    wait = start(
        f"git init -q s; git -C s config core.fsmonitor 'touch {tmp_path}/canary; false';"
        "git -C s commit -q --allow-empty -m x; touch a; git add a s; after go"
    )
    eventually(lambda: "A  a" in sh(workspace, "git --no-optional-locks status -s"))
    (workspace / "go").touch()
    wait()
    assert sh(workspace, "git status -s") == "A  a\nA  s\n"
    assert not (tmp_path / "canary").exists()


def test_a_persistent_sandbox_follows_the_host_and_guards_what_appears(kernel, workspace):
    box = {"sandbox_id": kernel.sandboxes.create().id}
    works(kernel, "true", **box)
    sh(workspace, "new .; git config alias.x '!echo x'")
    assert works(kernel, "git x; git switch -qc b; git remote add o /o", **box) == "x\n"
    sh(workspace, "git remote remove o; git switch -q main")
    assert works(kernel, "git remote; git branch --show-current", **box) == "main\n"
    assert guest(kernel, "git config core.pager x", **box).denials
    works(kernel, "! git config core.pager", **box)


def test_a_sandbox_whose_process_was_written_to_comes_to_rest(kernel, workspace):
    sh(workspace, "new .; new other")
    box = kernel.sandboxes.create().id
    process = kernel.processes.start(argv=["cat"], sandbox_id=box).id
    kernel.processes.write(id=process, stdin=b"a\n", close=True)
    kernel.processes.wait(id=process)
    sh(workspace, "git -C other config core.pager less")
    assert not kernel.exec.run(argv=["true"], sandbox_id=box).denials
    assert sh(workspace, "git -C other config core.pager") == "less\n"
    assert kernel.exec.run(shell="git -C other config core.pager more", sandbox_id=box).denials
